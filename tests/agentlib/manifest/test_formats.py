import pytest
import yaml

from webapp.agentlib import manifest

DOTPROMPT = """\
# Shared under a licence.
---
model: googleai/gemini-2.5-flash
version: draft-2
maxTurns: 4
tools: [weather]
toolDefs:
  - {name: book, inputSchema: {type: object}}
config:
  maxOutputTokens: 200
  topP: 0.9
  topK: 40
  stopSequences: [END]
input:
  schema:
    stops(array): string
  default: {pace: slow}
---
Plan a {{pace}} trip through {{stops}}.
"""
CREW = """\
trail_scout:
  role: >
    {region} scout
  goal: >
    Find trails in {region}
  backstory: >
    You answer as {{"km": 3}}.
  llm: claude-sonnet-4-6
  max_iter: 5
  tools: [map_tool]
  verbose: True
map_maker:
  role: Cartographer
  goal: Draw maps
  backstory: You love contour lines.
  llm: {model: openai/gpt-5, temperature: 0.1, api_key: sk-private}
"""
COPILOT = """\
---
name: Explain Some Code
agent: ask
description: Explains code
model: Claude Sonnet 4.5 (copilot)
tools: ['search/codebase']
---
Explain ${selection} to ${input:reader:Who is it for?} in ${input:language|English}.
Leave ${{ secrets.TOKEN }} alone, ${input:reader}.
"""


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return save


def test_a_dotprompt_file_imports_under_its_files_name(saved):
    loaded = manifest.load(saved("tripPlanner.short.prompt", DOTPROMPT))
    agent = manifest.load_agent(loaded)(stops=["Oslo", "Bergen"])

    assert (loaded.name, loaded.model) == ("trip-planner-short", "gemini/gemini-2.5-flash")
    assert loaded.config == {
        "max_tokens": 200,
        "top_p": 0.9,
        "topK": 40,
        "stop": ["END"],
        "max_steps": 4,
    }
    assert loaded.foreign_tools == ["weather"]
    assert [tool["name"] for tool in agent.tools] == ["book"]
    assert agent.answer().plan.message == "Plan a slow trip through Oslo,Bergen."


def test_a_dotprompt_needs_no_keys_and_takes_the_inputs_that_it_uses(saved):
    agent = manifest.load_agent(saved("hello.prompt", "Greet {{name}}{{mark}}"))

    assert agent(name="Zoë").answer().plan.message == "Greet Zoë"


def test_a_crewai_file_gives_a_manifest_for_each_key(saved):
    path = saved("agents.yaml", CREW)

    scout, maker = manifest.load_all(path)

    assert (scout.name, scout.model) == ("trail-scout", "anthropic/claude-sonnet-4-6")
    assert (scout.description, scout.config) == ("Find trails in {region}", {"max_steps": 5})
    assert (scout.foreign_tools, scout.extra) == (["map_tool"], {"verbose": True})
    agent = manifest.load_agent(path, name="trail_scout")(region="Alps")
    assert agent.tools == []
    assert agent.answer("Hi").plan.instructions == (
        'You are Alps scout.\n\nYou answer as {{"km": 3}}.\n\nYour goal: Find trails in Alps'
    )
    assert (maker.model, maker.config) == ("openai/gpt-5", {"temperature": 0.1})
    assert "sk-private" not in manifest.export(maker)
    with pytest.raises(manifest.ManifestError, match=r"trail-scout, map-maker\. Pass name="):
        manifest.load(path)


def test_a_copilot_prompt_turns_its_inputs_into_fields(saved):
    loaded = manifest.load(saved("explain_code.prompt.md", COPILOT))

    assert (loaded.name, loaded.title) == ("explain-code", "Explain Some Code")
    assert (loaded.description, loaded.model) == ("Explains code", "anthropic/claude-sonnet-4-5")
    assert (loaded.tools, loaded.foreign_tools) == ([], ["search/codebase"])
    assert loaded.input_schema["properties"]["reader"]["description"] == "Who is it for?"
    assert manifest.load_agent(loaded)(reader="Zoë").answer("Hi").plan.instructions == (
        "Explain ${selection} to Zoë in English.\nLeave ${{ secrets.TOKEN }} alone, Zoë."
    )


@pytest.mark.parametrize(
    ("label", "model"),
    [
        ("GPT-4.1", "openai/gpt-4.1"),
        ("Auto (copilot)", None),
        ("[GPT-5 mini, o3]", "openai/gpt-5-mini"),
    ],
)
def test_a_copilot_model_label_becomes_a_model(label, model):
    assert manifest.parse(f"---\nmodel: {label}\n---\nHi", format="copilot").model == model


def test_text_and_dicts_are_recognised_in_each_format(saved):
    for name, text in [("a.prompt", DOTPROMPT), ("a.prompt.md", COPILOT)]:
        assert manifest.load(text, name="a") == manifest.load(saved(name, text))
    from_file = manifest.load_all(saved("agents.yml", CREW))
    assert manifest.load_all(CREW) == manifest.load_all(yaml.safe_load(CREW)) == from_file


@pytest.mark.parametrize(
    ("name", "text", "line", "words"),
    [
        ("a.prompt", "---\nconfig:\n  topP: 3\n---\nHi", 3, "from 0 to 1"),
        ("a.prompt", "---\noutput:\n  schema: Recipe\n---\nHi", 3, "defined in code"),
        ("a.prompt.md", "---\nmode: ask\nmodel: Raptor\n---\nHi", 3, "provider/model"),
        ("agents.yaml", "a:\n  role: R\n  goal: G\n", 1, "a.backstory is empty"),
        ("agents.yaml", "a:\n  role: R\n  goal: G\n  backstory: B\n  llm: x", 5, "provider/model"),
    ],
)
def test_a_mistake_in_an_import_names_its_own_line(saved, refusal, name, text, line, words):
    error = refusal(saved(name, text))

    assert (error.line, words in error.message, error.path.name) == (line, True, name)


def test_export_writes_dotprompt_in_its_own_terms():
    loaded = manifest.load(DOTPROMPT, name="trip")

    text = manifest.export(loaded, "dotprompt")

    keys = yaml.safe_load(text.split("---")[1])
    assert (keys["model"], keys["version"]) == ("googleai/gemini-2.5-flash", "draft-2")
    assert keys["config"] == {
        "maxOutputTokens": 200,
        "topP": 0.9,
        "topK": 40,
        "stopSequences": ["END"],
    }
    assert keys["tools"] == ["book", "weather"]
    assert manifest.load(text) == loaded


def test_export_writes_crewai_agents_as_they_came():
    agents = yaml.safe_load(manifest.export(manifest.load_all(CREW), "crewai"))

    assert list(agents) == ["trail_scout", "map_maker"]
    assert agents["trail_scout"] == {
        "role": "{region} scout",
        "goal": "Find trails in {region}",
        "backstory": 'You answer as {{"km": 3}}.',
        "llm": "anthropic/claude-sonnet-4-6",
        "max_iter": 5,
        "tools": ["map_tool"],
    }


def test_a_block_cannot_be_exported_to_crewai(written):
    plain = manifest.export(written("description: Sell", "Help {{ city }}."), "crewai")

    assert yaml.safe_load(plain) == {
        "shop": {"role": "Shop", "goal": "Sell", "backstory": "Help {city}."}
    }
    with pytest.raises(manifest.ManifestError, match="Line 5: CrewAI has only plain inputs"):
        manifest.export(written(body="Hi\n{{#if a}}b{{/if}}"), "crewai")


def test_convert_writes_the_format_that_the_name_ends_in_and_overwrites_nothing(saved, tmp_path):
    source = saved("explain.prompt.md", COPILOT)

    path = manifest.convert(source, tmp_path / "explain.agent.md")

    assert manifest.load(path) == manifest.load(source)
    assert manifest.load(manifest.convert(path, "explain.prompt")) == manifest.load(source)
    assert manifest.load(manifest.convert(path, "agents.yaml")).description == "Explains code"
    with pytest.raises(FileExistsError):
        manifest.convert(DOTPROMPT, path)
    assert manifest.load(path).name == "explain"
    assert (
        manifest.load(manifest.convert(CREW, path, name="map-maker", overwrite=True)).name
        == "map-maker"
    )
    with pytest.raises(ValueError, match="to give its format"):
        manifest.convert(source, "explain.txt")

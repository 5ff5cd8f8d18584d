from hypothesis import given, settings
from hypothesis import strategies as st

from webapp.agentlib import ChatAgent, manifest

FORMATS = ["agent.md", "dotprompt", "crewai", "copilot"]


def glued(*pieces, size=8):
    return st.lists(st.sampled_from(pieces), max_size=size).map("".join)


AWKWARD = glued(
    *("---", "...", "\n", "\r", "\t", " ", ": ", "#", "'", '"', "\\", "<<", "*a", "- ", "|", "~"),
    *(
        "no",
        "NuLL",
        "tRue",
        "1",
        "e3",
        ".5",
        "2026-01-01",
        "\x85",
        "\u2028",
        "\ufeff",
        "😀",
        "a" * 70,
    ),
    size=4,
)
TEXT = AWKWARD | st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)
NUMBERS = st.integers(-(2**62), 2**62) | st.floats(allow_nan=False, allow_infinity=False)
DATA = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
FIELDS = st.dictionaries(
    st.sampled_from(["a", "b?", "type", "description?", "required"]),
    st.sampled_from(["string", "any, Some", "[number]", "string(x, y)", ["boolean"], {"c": "any"}]),
    min_size=1,
)
VALID = st.fixed_dictionaries(
    {
        "name": st.sampled_from(["a", "null", "true", "no", "e1", "a-2-"]),
        "instructions": TEXT.map(lambda text: f"{text.replace('{', '')}\n{{{{today}}}}"),
    },
    optional={
        "version": st.sampled_from(["0.0.1", "1.2.3-rc.1+b"]),
        "title": TEXT,
        "description": TEXT,
        "starters": st.lists(TEXT, max_size=2),
        "model": st.sampled_from(["gpt-5", "googleai/gemma", "ollama/a:1b"]),
        "config": st.fixed_dictionaries({}, optional={"top_p": st.floats(0, 1), "seed": DATA}),
        "input": st.fixed_dictionaries({"schema": FIELDS.map(lambda f: {"z": "string", **f})}),
        "output": st.fixed_dictionaries({"schema": FIELDS.map(lambda f: [f]) | st.just("any")}),
        "tools": st.tuples(st.fixed_dictionaries({"name": st.just("t"), "kept": DATA})),
        "foreign_tools": st.lists(TEXT, max_size=2),
        "activeagent": st.just({"concerns": ["has_memory", {"has_context": {"contextual": None}}]}),
        "kept": DATA,
        "agent": DATA,
    },
)


@given(VALID)
def test_an_exported_agent_md_reads_back_as_the_same_manifest(tmp_path, data):
    loaded = manifest.load(data, format="agent.md")

    path = manifest.convert(loaded, tmp_path / "a.agent.md", overwrite=True)

    for again in (manifest.load(path), manifest.load(manifest.export(loaded))):
        assert again == loaded
        assert again.fingerprint == loaded.fingerprint


def loads_or_explains(source, format, lines=None):
    try:
        for loaded in manifest.load_all(source, format=format):
            assert manifest.parse(manifest.export(loaded)) == loaded
            agent = manifest.load_agent(loaded, base=ChatAgent)
            agent.instructions.render({"a": [{"a": 1}], "b": "text"})
    except manifest.ManifestError as error:
        for problem in error.problems:
            assert 10 < len(problem.message) < 600
            assert problem.line is None or 1 <= problem.line <= lines


VOCABULARY = (
    "name model config stop input output schema default type object array properties required "
    "items enum $ref $defs $schema $id # allOf pattern ( string a a? a(enum) a(object) (*) tools "
    "toolDefs function parameters inputSchema concerns has_context contextual class_name uri llm "
    "role goal backstory maxTurns message format json"
)
WORDS = st.sampled_from(VOCABULARY.split())
JUNK = st.recursive(
    WORDS | st.none() | st.booleans() | st.sampled_from([0, 1.5, "", [], {}]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)
PLACES = {
    "name": lambda junk: junk,
    "version": lambda junk: junk,
    "model": lambda junk: junk,
    "llm": lambda junk: junk,
    "config": lambda junk: junk,
    "starters": lambda junk: junk,
    "toolDefs": lambda junk: junk,
    "instructions": lambda junk: junk,
    "resources": lambda junk: [junk],
    "tools": lambda junk: [{"name": "t", "inputSchema": junk}, junk],
    "input": lambda junk: {"schema": junk},
    "output": lambda junk: {"schema": {"type": "object", "properties": {"a": junk}}},
    "activeagent": lambda junk: {"concerns": [junk]},
}


@settings(max_examples=300)
@given(st.sampled_from(sorted(PLACES)), JUNK, st.booleans(), st.sampled_from([None, *FORMATS]))
def test_any_value_under_any_key_loads_or_gets_a_clear_error(key, junk, nested, format):
    data = {"name": "a", "instructions": "Hi", key: PLACES[key](junk) if nested else junk}
    if format == "crewai":
        data = {"a": {"role": "R", "goal": "G", "backstory": "B", **data}}

    loads_or_explains(data, format)


SOUND = """---
name: a
config: &c {top_p: 1}
input:
  schema:
    a?(array): {b: string}
tools:
  - name: t
---
{{#each a}}{{b}}{{/each}}
"""
DAMAGE = AWKWARD | glued(*"{}[]&*!?:,%@`\0\ud800", "*c", "!!binary ", "? ", "<<: ", size=3)


@settings(max_examples=300)
@given(st.integers(0, len(SOUND)), st.integers(0, 9), DAMAGE, st.sampled_from([None, *FORMATS]))
def test_a_damaged_file_loads_or_gets_a_clear_error(at, cut, damage, format):
    text = SOUND[:at] + damage + SOUND[at + cut :]

    loads_or_explains(text, format, lines=len(text.splitlines()) + 1)


@settings(max_examples=200)
@given(
    glued(
        *(
            "{{",
            "}}",
            "{",
            "}",
            "~",
            "\\",
            "!",
            "--",
            " ",
            "\n",
            "a",
            ".",
            "../",
            "@root",
            "[0]",
            "²",
        ),
        *("{{#if a}}", "{{/if}}", "{{#each a}}", "{{/each}}", "{{else}}", "{{json ", "{{a", '"'),
    )
)
def test_any_instructions_render_or_get_a_clear_error(body):
    text = f"---\nname: a\ninput: {{schema: {{'a?': any}}}}\n---\n{body}"

    loads_or_explains(text, "agent.md", lines=text.count("\n") + 1)


@given(glued("{", "}", "{{", "}}", "\\", " ", "\n", "~", "!", "#if", "${input:a}"))
def test_an_imported_prompt_keeps_every_character_around_its_inputs(text):
    agent = manifest.load_agent(manifest.parse(f"<{text}>", format="copilot"))

    assert agent.instructions.render({"a": "A"}) == f"<{text}>".replace("${input:a}", "A")

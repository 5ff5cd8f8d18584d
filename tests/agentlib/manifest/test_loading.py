import json
import os
import re
import subprocess
import sys

import pytest

from webapp.agentlib import manifest

SHOP = """\
---
name: shop
version: 2.1.0-beta.1
description: Café orders, 你好
model: openrouter/openai/gpt-5
config: {temperature: 0.2, stop: END}
input:
  schema:
    city: string, Where to ship
    size?: integer
tools:
  - name: find_order
    description: Find an order.
    inputSchema: {number: string}
resources:
  - {name: terms, uri: "https://example.com/terms", mimeType: text/html}
author: The shop
---

You help customers in {{city}}.

---
Be brief.
"""
DRAFT_4 = "$schema: 'http://json-schema.org/draft-04/schema#'"
SEARCH = {"name": "search", "description": "Look.", "inputSchema": {"type": "object"}}


def test_a_path_text_and_a_dict_give_the_same_manifest(tmp_path):
    (path := tmp_path / "anything.agent.md").write_text(SHOP, encoding="utf-8")

    loaded = manifest.load(path)

    assert (loaded.name, loaded.version) == ("shop", "2.1.0-beta.1")
    assert loaded.model == "openrouter/openai/gpt-5"
    assert loaded.config == {"temperature": 0.2, "stop": ["END"]}
    assert loaded.input_schema["required"] == ["city"]
    assert loaded.tools[0]["inputSchema"]["properties"] == {"number": {"type": "string"}}
    assert loaded.resources[0]["uri"] == "https://example.com/terms"
    assert loaded.extra == {"author": "The shop"}
    assert loaded.instructions == "You help customers in {{city}}.\n\n---\nBe brief."
    for source in (str(path), SHOP, loaded.to_dict(), json.dumps(loaded.to_dict()), loaded):
        assert manifest.load(source) == loaded


@pytest.mark.parametrize(
    "saved",
    [
        SHOP.encode("utf-8-sig"),
        SHOP.encode("utf-16"),
        SHOP.encode("utf-32"),
        SHOP.replace("\n", "\r\n").encode(),
        SHOP.replace("\n", "\r").encode(),
        f"\n\n# A licence\n{SHOP}\n\n".encode(),
        SHOP.replace("---\n", "--- \t\n", 2).rstrip().encode(),
    ],
    ids=["bom", "utf-16", "utf-32", "crlf", "cr", "lines above", "spaces"],
)
def test_a_file_as_editors_save_it_gives_the_same_manifest(tmp_path, saved):
    (path := tmp_path / "SHOP.Agent.MD").write_bytes(saved)

    assert manifest.load(path) == manifest.load(SHOP)


def test_symbols_in_utf8_are_never_taken_for_another_encoding(tmp_path, written):
    for body in ("✓→—|é", "├── ⚠️ Ã ß", "ßÃé—😀{{today}}→✓", "a — b → c ✓ " * 9 + "."):
        (path := tmp_path / "shop.agent.md").write_text(written(body=body), encoding="utf-8")

        assert manifest.load(path).instructions == body


def test_a_file_in_a_code_page_is_read_and_one_that_is_not_text_is_refused(
    tmp_path, written, refusal
):
    body = "Greet Zoë, and offer her a café for €5."
    (path := tmp_path / "shop.agent.md").write_text(written(body=body), encoding="cp1252")
    assert manifest.load(path).instructions == body

    path.write_bytes(bytes(range(256)))
    assert "Save it again as UTF-8" in refusal(path).message


def test_yaml_keeps_words_dates_and_times_as_they_are_written(written):
    keys = "kept: [no, on, 2026-03-01, 1:30, 007, 1e3, .5, True, ~, '1', !!str 2]"

    assert manifest.load(written(keys)).extra["kept"] == [
        *("no", "on", "2026-03-01", "1:30", "007", 1000.0, 0.5, True, None, "1", "2")
    ]


def test_aliases_and_merges_are_written_out(written):
    loaded = manifest.load(
        written("usual: &u {top_p: 1, temperature: 1}\nconfig: {top_p: 0, <<: *u}")
    )

    assert loaded.config == {"top_p": 0, "temperature": 1}


@pytest.mark.parametrize(
    ("keys", "line", "words"),
    [
        ("version: 1.0", 3, "such as 1.0.0"),
        ("model: llama", 3, "provider/model"),
        ("model: acme/big", 3, "one of these providers"),
        ("model: local//srv/models/small.gguf", 3, "Only GLASSDESK_MODEL may name a file"),
        ("config:\n  temperature: 2.5", 4, "from 0 to 2"),
        ("config:\n  top_p: 1.5", 4, "from 0 to 1"),
        ("config:\n  max_tokens: true", 4, "whole number"),
        ("config:\n  temprature: 1", 4, "Spell it `temperature`"),
        ("temperature: 1", 3, "under `config:`"),
        ("Model: openai/gpt-5", 3, "Spell it `model`"),
        ("extends: base", 3, "cannot extend"),
        ("name: again", 3, "already set on line 2"),
        ("description: Orders: all of them", 3, "put quotes"),
        ("description: 'Orders\nmodel: openai/gpt-5", 3, "not valid YAML"),
        ("config:\n\ttop_p: 1", 4, "spaces, not tabs"),
        ("description: a\x07b", 3, "cannot hold the character"),
        ("description: !!python/object/apply:os.getcwd []", 3, "tags such as"),
        ("kept: &a [*a]", 3, "no finished &anchor"),
        ("kept: 1e999", 3, "finite"),
        ("instructions: Twice", 3, "Remove this key"),
        ("input:\n  city: string", 3, "under `schema:`"),
        ("input:\n  schema:\n    a: string\n    b: text", 6, "input.schema.b is 'text'"),
        ("input:\n  schema: string", 4, "named fields"),
        ("output:\n  schema:\n    type: object\n    required: a", 6, "not valid JSON Schema"),
        ("output:\n  schema: {$ref: other.json}", 4, "not a schema inside it"),
        ("output:\n  schema: {$ref: '#/$defs/none'}", 4, "not a schema inside it"),
        ("output:\n  schema: {$ref: '#/x', x: true}", 4, "not a schema inside it"),
        ("output:\n  schema: {type: string, pattern: (}", 4, "not valid JSON Schema"),
        (f"output:\n  schema: {{{DRAFT_4}, patternProperties: {{(: {{}}}}}}", 4, "not valid"),
        ("output:\n  schema: {allOf: [{$ref: '#'}]}", 4, "round in a circle"),
        ("tools:\n  - name: a-b\n  - name: a_b", 5, "Two tools"),
        ("tools:\n  - name: a b", 4, "1 to 64 letters"),
        ("tools:\n  - $ref: search.json", 4, "Only a manifest that is a file"),
        ("resources:\n  - name: a\n    uri: terms.md", 5, "scheme"),
        ("activeagent:\n  class_name: a.b", 4, "SupportAgent"),
        ("activeagent:\n  concerns:\n    - has_wings", 5, "no concern 'has_wings'"),
        ("activeagent:\n  concerns:\n    - has_tools: [fetch]", 5, "no tool templates"),
        ("activeagent:\n  concerns:\n    - has_context:\n        model: X", 6, "no option"),
    ],
)
def test_a_mistake_names_its_line_and_its_fix(written, refusal, keys, line, words):
    error = refusal(written(keys))

    assert error.line == line
    assert words in error.message
    assert str(error) == f"Line {line}: {error.message}"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "begins with a line of ---"),
        ("You help customers.", 1, "begins with a line of ---"),
        ("\n---\nname: shop\nYou help.", 2, "have no end"),
        ("---\n- a\n---\nHi", 2, "key: value"),
        ("---\n---\nHi", 1, "name is required"),
        ("---\nname: Shop\n---\nHi", 2, "lower-case"),
        (f"---\nname: {'a' * 101}\n---\nHi", 2, "up to 99"),
        ("---\nname: shop\n---\n\n", 3, "instructions are required"),
        ("---\nname: shop\ntools: [search]\n---\nHi", 3, "only a name"),
    ],
)
def test_typed_text_that_is_no_manifest_says_what_is_missing(text, line, words):
    with pytest.raises(manifest.ManifestError, match=words) as caught:
        manifest.parse(text)

    assert caught.value.line == line


def test_parse_never_opens_a_file(tmp_path):
    (tmp_path / "shop.agent.md").write_text(SHOP, encoding="utf-8")

    assert manifest.load("shop.agent.md").name == "shop"
    with pytest.raises(manifest.ManifestError, match="begins with a line of ---"):
        manifest.parse("shop.agent.md")


def test_a_missing_file_is_named(refusal):
    assert "There is no file shop.agent.md" in str(refusal("agents/shop.agent.md"))


def test_validate_lists_every_mistake_in_order(written):
    problems = manifest.validate(written("config: {top_p: 7}\nversion: one", "{{#if a}}"))

    assert [problem.line for problem in problems] == [3, 4, 6]
    assert problems[0] == "Line 3: config.top_p is 7. Make it a number from 0 to 1."
    assert manifest.validate(SHOP) == []


def test_strict_validation_also_needs_a_model_and_descriptions(written):
    text = written("tools:\n  - name: search")

    assert manifest.validate(text) == []
    model, description, tool = manifest.validate(text, strict=True)
    assert "model is missing" in model
    assert "description is missing" in description
    assert (tool.line, "search has no description" in tool) == (4, True)
    assert manifest.validate(SHOP, strict=True) == []


def test_the_fingerprint_ignores_path_layout_and_key_order(tmp_path):
    one = "---\nname: a\nmodel: gpt-5\ninput: {schema: {x: string, y: number}}\n---\nHi"
    other = "---\ninput:\n schema:\n  y: number\n  x: string\nmodel: gpt-5\nname: a\n---\n\nHi\n"
    (path := tmp_path / "b.agent.md").write_text(other)
    fingerprint = manifest.load(one).fingerprint

    assert re.fullmatch(r"a@1\.0\.0#[0-9a-f]{8}", fingerprint)
    assert manifest.load(path).fingerprint == fingerprint
    for changed in (one + "!", one.replace("number", "string"), one.replace("gpt-5", "gpt-4o")):
        assert manifest.load(changed).fingerprint != fingerprint


@pytest.fixture
def referring(tmp_path, written):
    (folder := tmp_path / "agents" / "tools").mkdir(parents=True)
    for file in (folder / "search.json", folder / "search.txt", tmp_path / "outside.json"):
        file.write_text(json.dumps(SEARCH), encoding="utf-8-sig")
    (folder / "link.json").symlink_to(tmp_path / "outside.json")
    (folder / "broken.json").write_text('{"name":\n')
    (folder / "deep.json").write_text("[" * 100_000)
    os.mkfifo(folder / "pipe.json")

    def path(reference):
        file = folder.parent / "shop.agent.md"
        file.write_text(written(f"tools:\n  - $ref: {reference}"))
        return file

    return path


def test_a_referred_tool_becomes_part_of_the_manifest(referring, tmp_path):
    path = referring("./tools/search.json")
    before = manifest.load(path)
    (path.parent / "tools/search.json").write_text(json.dumps({**SEARCH, "description": "New."}))

    assert before.tools == [SEARCH]
    assert manifest.parse(manifest.export(before)) == before
    assert manifest.load(path).fingerprint != before.fingerprint


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("../outside.json", "manifest's directory"),
        ("{root}/outside.json", "manifest's directory"),
        ("tools/link.json", "manifest's directory"),
        ("tools/search.txt", ".json file"),
        ("tools/none.json", "no file none.json"),
        ("tools/pipe.json", "no file pipe.json"),
        ("tools/broken.json", "not valid JSON"),
        ("tools/deep.json", "levels deep"),
    ],
)
def test_a_reference_reads_only_json_below_the_manifest(
    referring, refusal, tmp_path, reference, words
):
    error = refusal(referring(reference.format(root=tmp_path)))

    assert (error.line, words in error.message) == (4, True)


def _multiplying(template):
    return "\n".join(template.format(n=n + 1, last=n) for n in range(30))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("kept: " + "a" * 1_000_000, "1,000,000 characters"),
        ("kept: " + "[" * 100_000, "40 levels"),
        ("kept: [" + "1," * 30_000 + "]", "20,000 values"),
        ("a0: &a0 [x]\n" + _multiplying("a{n}: &a{n} [*a{last}, *a{last}]"), "20,000 values"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 20}]", "1,000,000 characters"),
        (
            "output:\n schema:\n  $defs:\n   a0: {}\n"
            + _multiplying(
                "   a{n}: {{allOf: [$ref: '#/$defs/a{last}', $ref: '#/$defs/a{last}']}}"
            ),
            "multiply",
        ),
    ],
    ids=["size", "nesting", "values", "aliases", "aliased text", "references"],
)
def test_a_manifest_past_a_limit_is_refused(written, refusal, keys, words):
    assert words in refusal(written(keys)).message


def test_a_large_file_and_a_dict_that_holds_itself_are_refused(tmp_path, refusal):
    (path := tmp_path / "big.agent.md").write_bytes(b"-" * 1_000_001)
    endless = {"name": "a", "instructions": "Hi"}
    endless["kept"] = endless

    assert "1,000,000 bytes" in refusal(path).message
    assert "40 levels" in refusal(endless).message


def test_the_library_loads_yaml_and_handlebars_only_for_manifests():
    script = (
        "import sys, webapp.agentlib; print({'yaml', 'dotpromptz_handlebars'} & {*sys.modules})"
    )

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"

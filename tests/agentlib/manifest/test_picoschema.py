import pytest

from webapp.agentlib import manifest

TEXT = {"type": "string"}


@pytest.fixture
def schema(written):
    return lambda yaml, **options: (
        manifest.load(written(f"output:\n  schema: {yaml}"), **options).output_schema
    )


def holding(**properties):
    return {"type": "object", "properties": properties, "required": [*properties]}


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("a: string", TEXT),
        ("a: 'integer, Small, whole'", {"type": "integer", "description": "Small, whole"}),
        ("a: any", {}),
        (
            "a: 'string(red, dark blue), Hue'",
            {**TEXT, "enum": ["red", "dark blue"], "description": "Hue"},
        ),
        ("a: 'number(1, 2.5)'", {"type": "number", "enum": [1, 2.5]}),
        ("a: [string]", {"type": "array", "items": TEXT}),
        ("a: '[string], Tags'", {"type": "array", "items": TEXT, "description": "Tags"}),
        ("a: [{b: string}]", {"type": "array", "items": holding(b=TEXT)}),
        ("a: {b: boolean}", holding(b={"type": "boolean"})),
        ("a: {type: string}", holding(type=TEXT)),
        ("a: {type: string, minLength: 1}", {**TEXT, "minLength": 1}),
        ("'a(array, Tags)': string", {"type": "array", "items": TEXT, "description": "Tags"}),
        ("a(object): {b: string}", holding(b=TEXT)),
        ("a(enum): [yes, no]", {"enum": ["yes", "no"]}),
    ],
)
def test_each_short_form_becomes_json_schema(schema, field, expected):
    assert schema(f"{{{field}}}") == holding(a=expected)


def test_a_question_mark_makes_a_field_optional(schema):
    assert schema("{a: string, 'b?': string}") == {**holding(a=TEXT, b=TEXT), "required": ["a"]}


def test_json_schema_is_told_from_fields_with_the_same_names(schema):
    assert schema("{type: object, properties: {a: {type: string}}, required: [a]}") == holding(
        a=TEXT
    )
    assert schema("{properties: {a: {type: string}}, required: [a]}") == holding(a=TEXT)
    assert schema("{type: string, description: string}") == holding(type=TEXT, description=TEXT)


def test_in_dotprompt_optional_fields_may_be_null_and_objects_are_closed(schema):
    found = schema("{'a?': string, 'b?(enum)': [x], c: {(*): number}}", format="dotprompt")

    assert found["additionalProperties"] is False
    assert found["properties"] == {
        "a": {"type": ["string", "null"]},
        "b": {"enum": ["x", None]},
        "c": {"type": "object", "properties": {}, "additionalProperties": {"type": "number"}},
    }


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ("{a: 3}", "type, description"),
        ("{a: [string, number]}", "for a list"),
        ("{a: integer(one)}", "as a choice of integer"),
        ("{a(set): string}", "no known kind"),
        ("{a(enum): string}", "a list such as"),
        ("{a: string, 'a?': string}", "two fields"),
    ],
)
def test_a_wrong_form_says_how_to_write_it(schema, fields, words):
    with pytest.raises(manifest.ManifestError, match=words):
        schema(fields)

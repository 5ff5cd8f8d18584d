"""What a manifest that was typed in a browser may not hold, though one on disk may."""

from collections.abc import Iterator

from webapp.agentlib import manifest
from webapp.agentlib.environment import environment
from webapp.agentlib.manifest.errors import Fault, Key, dotted
from webapp.providers.catalog import qualified
from webapp.providers.presets import LOCAL

MAX_SCHEMA_VALUES = 500
# With only these, a check visits each part of the schema once for each part of the value.
# Patterns, references and `unevaluatedProperties` can each take longer than anyone would wait.
_PLAIN = {
    *("$schema", "$comment", "title", "description", "default", "examples", "format", "type"),
    *("enum", "const", "required", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}
_NESTING = {"items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"}


def confine(source: manifest.Manifest) -> None:
    """Raise `ManifestError` unless it is safe to build and to run."""
    if faults := list(_faults(source)):
        raise source.origin.error(*faults[:20])


def _faults(source: manifest.Manifest) -> Iterator[Fault]:
    if source.tools:
        yield Fault(("tools",), "A tool needs code. Choose from those that are registered.")
    if any(options.get("name", "conversation") != "conversation" for _, options in source.concerns):
        yield Fault(("activeagent",), "Only code can use a second context. Remove has_context.")
    for name, section in (("input", source.input), ("output", source.output)):
        if _size(section) > MAX_SCHEMA_VALUES:
            yield Fault((name,), f"{name} may hold {MAX_SCHEMA_VALUES} values at most. Shorten it.")
        yield from _unbounded(section.get("schema"), (name, "schema"))


def is_set_up(model: str) -> bool:
    """Any other name would fetch from the model hub, or call a provider's default address."""
    catalog, provider = environment.catalog, model.partition("/")[0].lower()
    listed = [catalog.default_name(), *map(qualified, environment.settings.model_names())]
    listed += catalog.chosen_models()
    keyed = provider != LOCAL.name and any(p.name == provider for p in catalog.configured())
    return keyed or model in listed


def _size(value: object) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(_size, inner))


def _unbounded(schema: object, key: Key) -> Iterator[Fault]:
    if isinstance(schema, list):
        for number, item in enumerate(schema):
            yield from _unbounded(item, (*key, number))
    for word, value in schema.items() if isinstance(schema, dict) else ():
        at = (*key, word)
        if word == "properties" and isinstance(value, dict):
            for name, inner in value.items():
                yield from _unbounded(inner, (*at, name))
        elif word in _NESTING:
            yield from _unbounded(value, at)
        elif word not in _PLAIN:
            yield Fault(
                at,
                f"{dotted(at)} is not allowed here, since a check must end quickly. Remove it, or "
                "put the manifest in the agents directory.",
            )

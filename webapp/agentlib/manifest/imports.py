"""Other tools' formats, rewritten as the keys of an `.agent.md`."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from webapp.agentlib.manifest.documents import Document, Format
from webapp.agentlib.manifest.errors import BODY, Fault, Key, Origin, shown, wrong
from webapp.agentlib.manifest.handlebars import variables
from webapp.agentlib.manifest.picoschema import to_json_schema
from webapp.agentlib.manifest.rules import CONFIG, DOTPROMPT_CONFIG, NAME, SEMVER
from webapp.providers.exchange import Json
from webapp.storage.base import snake_case

CREWAI_INPUT = re.compile(r"\{([A-Za-z_][A-Za-z0-9_-]*)\}")
CREWAI_INSTRUCTIONS = "You are {role}.\n\n{backstory}\n\nYour goal: {goal}"
# VS Code documents `:placeholder`. `|default` is common in shared prompt files.
_COPILOT_INPUT = re.compile(r"\$\{input:([A-Za-z_][\w-]*+)(?:([:|])([^{}\n]*+))?\}")
_GENKIT_PROVIDER = re.compile(r"^(?:googleai|vertexai)/(?=gem)")
_COPILOT_KEYS = {"mode", "agent", "argument-hint"}


def guess_format(data: Json) -> Format:
    """For text or a dict. Whatever is a valid `.agent.md` and has a version is read as one."""
    if BODY not in data:
        agents = (v for v in data.values() if isinstance(v, dict) and v.keys() & {"role", "goal"})
        return "crewai" if any(agents) else "agent.md"
    config, tools = data.get("config"), data.get("tools")
    if isinstance(config, dict) and config.keys() & DOTPROMPT_CONFIG:
        return "dotprompt"
    named_tools = isinstance(tools, list) and any(isinstance(tool, str) for tool in tools)
    if "name" in data and "version" in data and not named_tools:
        return "agent.md"
    if data.keys() & _COPILOT_KEYS or _COPILOT_INPUT.search(str(data[BODY])):
        return "copilot"
    genkit = named_tools or "toolDefs" in data or _GENKIT_PROVIDER.match(str(data.get("model")))
    return "dotprompt" if genkit else "agent.md"


def slug(text: str) -> str:
    letters = unicodedata.normalize("NFKD", snake_case(text)).encode("ascii", "ignore").decode()
    words = re.sub(r"[^a-z0-9]+", "-", letters).strip("-")
    return (f"agent-{words}" if words[:1].isdigit() else words)[:100]


def _name(data: Json, default: str) -> None:
    """A name that is no slug, such as `Code Review`, becomes the title."""
    name = data.get("name")
    if isinstance(name, str) and NAME.fullmatch(name):
        return
    if isinstance(name, str):
        data.setdefault("title", name)
    data["name"] = slug(default) or slug(str(name or "")) or "prompt"


def _set_tool_names_aside(data: Json, defined: list[Any]) -> None:
    listed = data.get("tools") or []
    if isinstance(listed, str):
        listed = [name.strip() for name in listed.split(",")]
    if not isinstance(listed, list):
        raise wrong(("tools",), listed, "a list of names")
    data["tools"] = [tool for tool in listed if not isinstance(tool, str)] + defined
    own = {str(tool.get("name")) for tool in defined if isinstance(tool, dict)}
    if names := [tool for tool in listed if isinstance(tool, str) and tool not in own]:
        data["foreign_tools"] = names


def _moved(origin: Origin, moves: Mapping[Key, Key]) -> Origin:
    """Keep each line with its value, under the key that the value has now."""
    lines = {new: origin.lines[old] for old, new in moves.items() if old in origin.lines}
    return Origin(origin.path, {**origin.lines, **lines})


def from_dotprompt(document: Document, default_name: str) -> Document:
    data = document.data
    _name(data, default_name)
    if data.get("version") is not None and not SEMVER.fullmatch(str(data["version"])):
        data["dotprompt_version"] = data.pop("version")  # Any text may be a version there.
    if isinstance(data.get("model"), str):
        data["model"] = _GENKIT_PROVIDER.sub("gemini/", data["model"])
    moves: dict[Key, Key] = {("config", a): ("config", b) for a, b in DOTPROMPT_CONFIG.items()}
    if isinstance(config := data.get("config") or {}, dict):
        data["config"] = {DOTPROMPT_CONFIG.get(key, key): value for key, value in config.items()}
        if "maxTurns" in data:
            data["config"]["max_steps"] = data.pop("maxTurns")
    moves |= {("maxTurns",): ("config", "max_steps"), ("toolDefs",): ("tools",)}
    if not isinstance(defined := data.pop("toolDefs", None) or [], list):
        raise wrong(("toolDefs",), defined, "a list of tools")
    _set_tool_names_aside(data, defined)
    for side in ("input", "output"):
        if isinstance(section := data.get(side), dict) and section.get("schema"):
            section["schema"] = to_json_schema(section["schema"], (side, "schema"), dotprompt=True)
    _declare_used_inputs(data)
    return Document(data, _moved(document.origin, moves))


def _declare_used_inputs(data: Json) -> None:
    """With no schema, Dotprompt takes any input, and shows nothing for one that is not given."""
    section, text = data.get("input") or {}, data.get(BODY)
    if isinstance(section, dict) and not section.get("schema") and isinstance(text, str):
        used: Json = {name: {} for name in variables(text) if name not in ("history", "today")}
        if used:
            data["input"] = {**section, "schema": {"type": "object", "properties": used}}


def from_copilot(document: Document, default_name: str) -> Document:
    data = document.data
    _name(data, default_name)
    _set_tool_names_aside(data, [])
    if isinstance(model := data.get("model"), list):  # In order of preference.
        model = next(iter(model), None)
    data["model"] = _copilot_model(model) if isinstance(model, str) else model
    if isinstance(text := data.get(BODY), str):
        inputs: Json = {}
        for name, mark, note in _COPILOT_INPUT.findall(text):
            schema = inputs.setdefault(name, {"type": "string"})
            if note:
                schema.setdefault("default" if mark == "|" else "description", note)
        data[BODY] = _from_placeholders(text, _COPILOT_INPUT)
        _set_inputs(data, inputs)
    return document


def _copilot_model(label: str) -> str | None:
    """The picker's label `Claude Sonnet 4.5 (copilot)` is `claude-sonnet-4-5` to Anthropic."""
    name = "-".join(label.lower().partition("(")[0].split())
    if name.startswith("claude-"):
        return name.replace(".", "-")
    return None if name in ("auto", "") else name


def _set_inputs(data: Json, inputs: Json) -> None:
    if inputs:
        required = [name for name, schema in inputs.items() if "default" not in schema]
        data["input"] = {"schema": {"type": "object", "properties": inputs, "required": required}}


def from_crewai(document: Document) -> list[Document]:
    agents = [_crew_member(key, agent, document.origin) for key, agent in document.data.items()]
    if not agents:
        raise Fault((), "There is no agent here. Add one, with its role, goal and backstory.")
    keys: dict[str, str] = {}
    for key, agent in zip(document.data, agents, strict=True):
        if (first := keys.setdefault(agent.data["name"], key)) != key:
            raise Fault((key,), f"{shown(key)} and {shown(first)} give one name. Rename one.")
    return agents


def _crew_member(key: str, agent: object, origin: Origin) -> Document:
    if not isinstance(agent, dict):
        raise wrong((key,), agent, "an agent, with its role, goal and backstory indented under it")
    data, parts = dict(agent), {}
    for part in ("role", "goal", "backstory"):
        if not (isinstance(text := data.pop(part, None), str) and text.strip()):
            raise wrong((key, part), text, "text: each CrewAI agent has a role, goal and backstory")
        parts[part] = text.strip()
    text = CREWAI_INSTRUCTIONS.format(**parts)
    llm = data.pop("llm", None)
    settings = dict(llm) if isinstance(llm, dict) else {"model": llm}
    # An `llm` mapping may also hold an API key, which must not travel with the manifest.
    config = {name: value for name, value in settings.items() if name in CONFIG}
    config["max_steps"] = data.pop("max_iter", None)
    config |= {name: data.pop(name) for name in CONFIG if name in data}
    data |= {"name": slug(key) or key, "description": parts["goal"], "config": config}
    data |= {"model": settings.get("model"), BODY: _from_placeholders(text, CREWAI_INPUT)}
    _set_inputs(data, {name: {} for name in CREWAI_INPUT.findall(text)})
    places = {"llm": "model", "max_iter": "config", "tools": "tools"}
    lines: dict[Key, int | None] = {
        (new,): origin.lines.get((key, old)) for old, new in places.items()
    }
    lines[()] = origin.lines.get((key,))
    member = Origin(origin.path, {place: line for place, line in lines.items() if line})
    with member.reporting():
        _set_tool_names_aside(data, [])
    return Document(data, member)


def _from_placeholders(text: str, placeholder: re.Pattern[str]) -> str:
    """Another format's text as Handlebars. The pattern's first group is an input's name."""
    written, end = "", 0
    for found in placeholder.finditer(text):
        before, end = _literal(text[end : found.start()]), found.end()
        # A brace that touches a tag would join it, so a space goes between, which `~` removes.
        left = " {{~" if before.endswith(("{", "\\")) else "{{"
        right = "~}} " if text.startswith("}", end) else "}}"
        name = f"[{found[1]}]" if found[1] in ("else", "true", "false", "null") else found[1]
        written += before + left + name + right
    return written + _literal(text[end:])


def _literal(text: str) -> str:
    # Backslashes before an escape would undo it, so an empty comment goes between.
    return re.sub(r"(\\?)\{\{", lambda found: (r"\\{{!}}" if found[1] else "") + r"\{{", text)

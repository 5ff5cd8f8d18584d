"""Writes manifests out: as `.agent.md`, which loses nothing, or in another tool's format."""

import re
from collections.abc import Sequence

from webapp.agentlib.manifest.definition import Manifest
from webapp.agentlib.manifest.errors import BODY, Fault
from webapp.agentlib.manifest.imports import CREWAI_INPUT, CREWAI_INSTRUCTIONS
from webapp.agentlib.manifest.limits import MAX_SIZE
from webapp.agentlib.manifest.rules import DOTPROMPT_CONFIG
from webapp.agentlib.manifest.yaml_text import write_yaml
from webapp.providers.exchange import Json

# In order: a literal `{{`, a comment, an input, and any other tag.
_TAG = re.compile(
    r"(?P<escaped>(?<!\\)\\\{\{)|\\?\{\{!.*?\}\}"
    r"|(?: ?\{\{~|\{\{)\{?\s*(?P<name>[A-Za-z_][\w-]*)\s*(?:~\}\} ?|\}\}\}?)|(?P<other>\{\{)",
    re.S,
)


def _with_front_matter(data: Json, manifest: Manifest) -> str:
    body = data.pop(BODY)
    text = f"---\n{write_yaml(data)}---\n\n{body}\n"
    if len(text.encode()) > MAX_SIZE:
        message = f"Written out, {manifest.name} is over {MAX_SIZE:,} bytes. Shorten it."
        raise manifest.origin.error(Fault((), message))
    return text


def to_agent_md(manifest: Manifest) -> str:
    return _with_front_matter(manifest.to_dict(), manifest)


def to_dotprompt(manifest: Manifest) -> str:
    data = manifest.to_dict()
    if "dotprompt_version" in data:
        data["version"] = data.pop("dotprompt_version")
    if manifest.model:
        data["model"] = re.sub("^gemini/", "googleai/", manifest.model)
    if config := data.get("config"):
        if "max_steps" in config:
            data["maxTurns"] = config.pop("max_steps")
        names = {ours: theirs for theirs, ours in DOTPROMPT_CONFIG.items()}
        data["config"] = {names.get(key, key): value for key, value in config.items()}
    if defined := data.pop("tools", []):
        data["toolDefs"] = defined
    if listed := [tool["name"] for tool in defined] + data.pop("foreign_tools", []):
        data["tools"] = listed
    return _with_front_matter(data, manifest)


def to_crewai(manifests: Sequence[Manifest]) -> str:
    agents: Json = {}
    for manifest in manifests:
        if (key := manifest.name.replace("-", "_")) in agents:
            raise ValueError(f"Two of these manifests are called {manifest.name}. Rename one.")
        agents[key] = _crew_member(manifest)
    return write_yaml(agents)


def _crew_member(manifest: Manifest) -> Json:
    text = _with_crewai_inputs(manifest)
    role = manifest.title or manifest.name.replace("-", " ").capitalize()
    goal = manifest.description or "Follow your instructions."
    agent = _as_imported(text, goal) or {"role": role, "goal": goal, "backstory": text}
    others = {
        "llm": manifest.model,
        "max_iter": manifest.config.get("max_steps"),
        "tools": [tool["name"] for tool in manifest.tools] + manifest.foreign_tools,
    }
    return agent | {key: value for key, value in others.items() if value}


def _as_imported(text: str, goal: str) -> Json | None:
    """Take apart instructions that an import put together."""
    start, middle, end, _ = CREWAI_INPUT.split(CREWAI_INSTRUCTIONS)[::2]
    role, _, backstory = text.removeprefix(start).removesuffix(end + goal).partition(middle)
    parts = {"role": role, "goal": goal, "backstory": backstory}
    return parts if backstory and CREWAI_INSTRUCTIONS.format(**parts) == text else None


def _with_crewai_inputs(manifest: Manifest) -> str:
    def rewrite(tag: re.Match[str]) -> str:
        if tag["other"]:
            message = "CrewAI has only plain inputs such as {{topic}}. Remove this tag to export."
            down = manifest.instructions.count("\n", 0, tag.start())
            raise manifest.origin.error(Fault((BODY,), message, down))
        return "{{" if tag["escaped"] else f"{{{tag['name']}}}" if tag["name"] else ""

    return _TAG.sub(rewrite, manifest.instructions)

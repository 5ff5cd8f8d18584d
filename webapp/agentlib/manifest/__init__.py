"""Agents written as `.agent.md` files, and imports from Dotprompt, CrewAI and Copilot.

A source is a path, text, a dict or a `Manifest`. A string is a path if it is one line that ends
as a manifest's file name does. For text that someone typed, use `parse`, which opens no file.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast, get_args, overload

from webapp.agentlib.application import ApplicationAgent
from webapp.agentlib.manifest import documents, exports, imports
from webapp.agentlib.manifest.classes import build_class
from webapp.agentlib.manifest.definition import Manifest
from webapp.agentlib.manifest.documents import Document, Format, split_name
from webapp.agentlib.manifest.errors import Fault, ManifestError, Origin, Problem
from webapp.agentlib.manifest.limits import read_text
from webapp.agentlib.manifest.rules import build
from webapp.agentlib.manifest.runtime import ManifestAgent

__all__ = [
    "Format",
    "Manifest",
    "ManifestAgent",
    "ManifestError",
    "Problem",
    "convert",
    "export",
    "load",
    "load_agent",
    "load_all",
    "parse",
    "parse_all",
    "validate",
]

Source = str | os.PathLike[str] | Mapping[str, Any] | Manifest


def load(source: Source, *, format: Format | None = None, name: str | None = None) -> Manifest:
    """`name` picks one of a CrewAI file's agents, or names a manifest that has no name."""
    return _one(load_all(source, format=format, name=name))


def parse(text: str, *, format: Format = "agent.md", name: str | None = None) -> Manifest:
    """Read text as text, whatever it looks like."""
    return _one(_manifests(documents.from_text(text, _known(format), None), format, name))


def parse_all(text: str, *, format: Format = "agent.md", default_name: str = "") -> list[Manifest]:
    """Every agent in the text. `default_name` is for one that has no name."""
    name = None if format == "crewai" else imports.slug(default_name) if default_name else None
    return _manifests(documents.from_text(text, _known(format), None), format, name)


def load_all(
    source: Source, *, format: Format | None = None, name: str | None = None
) -> list[Manifest]:
    """Only a CrewAI file holds more than one."""
    format = format and _known(format)
    if isinstance(source, Manifest):
        return [source]
    if isinstance(source, Mapping):
        return _manifests(documents.from_dict(source, Origin()), format, name)
    if isinstance(source, str) and ("\n" in source or "\0" in source or not split_name(source)[1]):
        return _manifests(documents.from_text(source, format, None), format, name)
    path = Path(source)
    format = format or split_name(path.name)[1]
    with Origin(path).reporting():
        text = read_text(path)
    return _manifests(documents.from_text(text, format, path), format, name)


def _known(format: Format) -> Format:
    if format not in get_args(Format):
        raise ValueError(f"The format is one of {', '.join(get_args(Format))}, not {format!r}.")
    return format


def _manifests(document: Document, format: Format | None, name: str | None) -> list[Manifest]:
    format, path = format or imports.guess_format(document.data), document.origin.path
    default_name = name or (split_name(path.name)[0] if path else "")
    with document.origin.reporting():
        if format == "crewai":
            crew = imports.from_crewai(document)
            chosen = [d for d in crew if name is None or d.data["name"] == imports.slug(name)]
            if not chosen:
                names = ", ".join(member.data["name"] for member in crew)
                raise Fault((), f"There is no agent {name!r} here. Choose one of {names}.")
            return [build(member) for member in chosen]
        if format == "dotprompt":
            document = imports.from_dotprompt(document, default_name)
        elif format == "copilot":
            document = imports.from_copilot(document, default_name)
        elif name:
            document.data.setdefault("name", name)
    return [build(document)]


def _one(manifests: list[Manifest]) -> Manifest:
    if len(manifests) > 1:
        names = ", ".join(manifest.name for manifest in manifests)
        message = f"There are several agents here: {names}. Pass name=, or use load_all."
        raise ManifestError([Problem(message)], manifests[0].origin.path)
    return manifests[0]


def validate(
    source: Source,
    *,
    strict: bool = False,
    base: type[ApplicationAgent] = ApplicationAgent,
    format: Format | None = None,
) -> list[Problem]:
    """What would keep `load_agent` from working. `strict` also needs a model and descriptions."""
    try:
        manifests = load_all(source, format=format)
    except ManifestError as error:
        return error.problems
    problems = []
    for manifest in manifests:
        try:
            build_class(manifest, base)
        except ManifestError as error:
            problems += error.problems
        if strict and (omitted := list(_omissions(manifest))):
            problems += manifest.origin.error(*omitted).problems
    return problems


def _omissions(manifest: Manifest) -> Iterator[Fault]:
    if not manifest.model:
        yield Fault(("model",), "model is missing. Add a line such as `model: openai/gpt-5`.")
    if not manifest.description:
        yield Fault(("description",), "description is missing. Say what the agent is for.")
    for number, tool in enumerate(manifest.tools):
        if not tool.get("description"):
            message = f"The tool {tool['name']} has no description. Say when to use it."
            yield Fault(("tools", number), message)


@overload
def load_agent(
    source: Source, *, format: Format | None = None, name: str | None = None
) -> type[ManifestAgent]: ...
@overload
def load_agent[A: ApplicationAgent](
    source: Source, *, base: type[A], format: Format | None = None, name: str | None = None
) -> type[A]: ...
def load_agent(
    source: Source,
    *,
    base: type[ApplicationAgent] = ApplicationAgent,
    format: Format | None = None,
    name: str | None = None,
) -> type[ApplicationAgent]:
    """A subclass of `base` whose `answer` action follows the manifest.

    A tool raises `NotImplementedError` until `base` or a subclass has a method of its name.
    """
    built = build_class(load(source, format=format, name=name), base)
    return cast("type[ApplicationAgent]", built)


def export(source: Source | Sequence[Manifest], format: Format = "agent.md") -> str:
    """The text of a file in that format. Only CrewAI's holds several manifests."""
    if _known(format) == "copilot":
        raise ValueError("Copilot prompts are only imported. Use agent.md, dotprompt or crewai.")
    several = isinstance(source, Sequence) and not isinstance(source, str)
    manifests = (
        list(cast("Sequence[Manifest]", source)) if several else load_all(cast("Source", source))
    )
    if not manifests:
        raise ValueError("There is no manifest to export.")
    if format == "crewai":
        return exports.to_crewai(manifests)
    write = exports.to_dotprompt if format == "dotprompt" else exports.to_agent_md
    return write(_one(manifests))


def convert(
    source: Source,
    destination: str | os.PathLike[str],
    *,
    name: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the source to a file, in the format that the file's name ends in."""
    path = Path(destination)
    if (format := split_name(path.name)[1]) is None:
        raise ValueError(f"End {path.name} in .agent.md, .prompt or .yaml, to give its format.")
    text = export(load_all(source, name=name), format)
    with path.open("w" if overwrite else "x", encoding="utf-8", newline="\n") as file:
        file.write(text)
    return path

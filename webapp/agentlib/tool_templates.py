"""Tool schemas kept as Jinja templates of JSON."""

import functools
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import jinja2
from markupsafe import Markup

from webapp.agentlib.environment import environment
from webapp.agentlib.errors import DeclarationError
from webapp.agentlib.tool_schemas import normalized, schema_problem
from webapp.config import ASSETS
from webapp.providers.exchange import Json
from webapp.providers.text import dump_json
from webapp.storage.base import snake_case

SUFFIX = ".json.jinja"


def _inside_a_string(value: object) -> object:
    """A value in a template stays text. `|tojson` gives a whole JSON value."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return json.dumps(value, ensure_ascii=False)[1:-1]
    return value


_JINJA = jinja2.Environment(undefined=jinja2.StrictUndefined, finalize=_inside_a_string)


def tools_folder(root: Path, agent_name: str) -> Path:
    return root / "templates" / "agents" / snake_case(agent_name) / "tools"


def _folders(cls: type, declared_on: type, *, borrow: bool = True) -> Iterator[Path]:
    """A subclass's templates come before those that it inherits, and a user's before ours."""
    for owner in cls.__mro__[: cls.__mro__.index(declared_on) + 1]:
        source = getattr(sys.modules.get(owner.__module__), "__file__", None)
        beside = [Path(source).parent] if source else []
        # A class that only shares a built-in agent's name gets its templates by asking for them.
        package = [ASSETS] if borrow or owner.__module__.startswith("webapp.") else []
        for root in dict.fromkeys([environment.settings.agents, *beside, *package]):
            for name in dict.fromkeys([owner.__name__, owner.__name__.removesuffix("Agent")]):
                yield tools_folder(root, name)


def find_templates(cls: type, declared_on: type, names: tuple[str, ...]) -> list[Path]:
    """The named templates, or with no names, all that there are."""
    if not names:
        folders = _folders(cls, declared_on, borrow=False)
        paths = [path for folder in folders for path in folder.glob(f"*{SUFFIX}")]
        first = {path.name: path for path in reversed(paths)}
        return [first[name] for name in sorted(first)]
    found = []
    for name in names:
        candidates = (folder / f"{name}{SUFFIX}" for folder in _folders(cls, declared_on))
        if (path := next(filter(Path.is_file, candidates), None)) is None:
            wanted = tools_folder(environment.settings.agents, cls.__name__) / f"{name}{SUFFIX}"
            raise DeclarationError(f"{cls.__name__} has no template for {name!r}. Create {wanted}.")
        found.append(path)
    return found


def compile_template(path: Path) -> jinja2.Template:
    stat = path.stat()
    return _compiled(path, stat.st_mtime_ns, stat.st_size)


@functools.lru_cache(maxsize=1024)
def _compiled(path: Path, modified: int, size: int) -> jinja2.Template:
    try:
        return _JINJA.from_string(path.read_text(encoding="utf-8-sig"))
    except jinja2.TemplateSyntaxError as error:
        raise DeclarationError(f"{path}, line {error.lineno}: {error.message}") from None
    except UnicodeDecodeError:
        raise DeclarationError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def render_template(path: Path, values: Json) -> Json:
    name = path.name.removesuffix(SUFFIX)
    try:
        schema = json.loads(compile_template(path).render(values))
    except json.JSONDecodeError as error:
        raise DeclarationError(
            f"{path}, line {error.lineno}: not valid JSON: {error.msg}"
        ) from None
    except jinja2.TemplateError as error:
        raise DeclarationError(f"{path}: {error}") from None
    if not isinstance(schema, dict):
        raise DeclarationError(f"{path} must hold one JSON object: the tool's schema.")
    if schema.get("type") == "object":
        raise DeclarationError(f'{path} holds only the parameters. Put them under "parameters".')
    if schema.get("type", "function") != "function":
        return schema
    schema = normalized({"name": name, **schema})
    if problem := schema_problem(dump_json(schema["parameters"])):
        raise DeclarationError(f"{path}: the parameters are not a JSON Schema. {problem}")
    return schema

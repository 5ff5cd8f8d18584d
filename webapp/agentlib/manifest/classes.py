"""Builds an agent's class from a manifest."""

import copy
import dataclasses
import functools
import inspect
import keyword
import unicodedata
from decimal import Decimal
from typing import Any

from webapp.agentlib.application import ApplicationAgent
from webapp.agentlib.chat import ChatAgent
from webapp.agentlib.context import has_context
from webapp.agentlib.environment import environment
from webapp.agentlib.errors import DeclarationError
from webapp.agentlib.manifest.concerns import MIXINS
from webapp.agentlib.manifest.definition import Manifest
from webapp.agentlib.manifest.errors import BODY, Fault, Key, shown, wrong
from webapp.agentlib.manifest.handlebars import HandlebarsTemplate, variables
from webapp.agentlib.manifest.runtime import MESSAGE, ManifestAgent, ManifestTools, unwritten
from webapp.agentlib.manifest.schemas import output_model
from webapp.agentlib.memory import has_memory
from webapp.agentlib.reasons import has_reasons
from webapp.agentlib.settings_check import is_model_name
from webapp.agentlib.tool_schemas import ArgumentError, schema_check
from webapp.providers.exchange import Json
from webapp.providers.presets import LOCAL, PRESETS

MAX_INPUTS = 200
MAX_CONCERNS = 20
# The library looks for these on any agent, whether or not its class has them.
_RESERVED = {"manifest", "stream_id", "runnable", "self"}
_ALWAYS_KNOWN = (MESSAGE, "today", "user", "history")  # The last is Dotprompt's, and shows nothing.
_SETTINGS = {name: name for name in ("temperature", "top_p", "max_tokens", "max_steps")}
_SETTINGS["stop"] = "stop_sequences"


def build_class(manifest: Manifest, base: type[ApplicationAgent]) -> type:
    if not (isinstance(base, type) and issubclass(base, ApplicationAgent)):
        raise TypeError(f"base= takes a subclass of ApplicationAgent, not {base!r}.")
    with manifest.origin.reporting():
        return _Builder(manifest, base).build()


def _in_library(cls: type, name: str) -> bool:
    return name in vars(cls) and cls.__module__.startswith("webapp.agentlib")


class _Builder:
    def __init__(self, manifest: Manifest, base: type[ApplicationAgent]) -> None:
        self.manifest, self.base, self.is_chat = manifest, base, issubclass(base, ChatAgent)
        named = dict(manifest.concerns)
        mixins = [m for name, m in MIXINS.items() if name in named and name != "has_tools"]
        wanted = [base, *(mixin for mixin in mixins if not issubclass(base, mixin))]
        self.bases = (*([] if issubclass(base, ManifestAgent) else [ManifestAgent]), *wanted)
        self.fields: dict[str, Any] = {}
        self.inputs: dict[str, str] = {}
        self.members: Json = {
            "__module__": "manifests",
            "__doc__": manifest.description or f"Built from the manifest {manifest.name}.",
            "__annotations__": self.fields,
            "_inputs": self.inputs,
            "_manifest_tools": ManifestTools(manifest.tools),
            "manifest": manifest,
            "manifest_fingerprint": manifest.fingerprint,
            "slug": manifest.name,
        }

    def build(self) -> type:
        self.add_settings()
        self.add_inputs()
        self.add_concerns()
        self.add_tools()
        self.add_instructions()
        try:
            return type(self.manifest.class_name, self.bases, self.members)
        except DeclarationError as error:
            raise Fault((), str(error)) from None

    def taken(self, name: str) -> bool:
        inherited = any(hasattr(b, name) or name in b.field_names() for b in self.bases)  # type: ignore[attr-defined]
        return inherited or name in self.members or name in self.fields or name in _RESERVED

    def add_settings(self) -> None:
        manifest, config = self.manifest, self.manifest.config
        self.members |= {ours: config[key] for key, ours in _SETTINGS.items() if key in config}
        if "max_cost_per_turn" in config:
            self.members["max_cost_per_turn"] = Decimal(str(config["max_cost_per_turn"]))
        if manifest.model:
            _check_model(manifest.model)
            self.members["model"] = manifest.model
        if self.is_chat:
            self.members["description"] = " ".join(manifest.description.split())
            if manifest.starters:
                self.members["starters"] = tuple(manifest.starters)
        schema = manifest.output_schema
        if schema is None and manifest.output.get("format") == "json":
            schema = {"type": "object"}
        if schema and schema.keys() - {"description"} and not _is_plain_text(schema):
            name = f"{manifest.class_name.removesuffix('Agent')}Output"
            self.members["output_model"] = output_model(name, schema)

    def add_inputs(self) -> None:
        schema = self.manifest.input_schema or {}
        given = self.manifest.input.get("default", {})
        properties, required = schema.get("properties", {}), schema.get("required", ())
        names = dict.fromkeys([*properties, *required, *given])
        if len(names) > MAX_INPUTS:
            raise Fault(("input",), f"A manifest may have {MAX_INPUTS} inputs at most. Group them.")
        own = {
            n: p["default"] for n, p in properties.items() if isinstance(p, dict) and "default" in p
        }
        defaults = own | given
        for name in names:
            needed = name in required and name not in defaults and name != MESSAGE
            self.inputs[name] = self.add_field(
                name, self.place_of(name), needed, defaults.get(name)
            )
        schema = {**schema, "properties": {name: {} for name in names} | properties}
        # The message comes later, with `answer`.
        check = schema_check({**schema, "required": [n for n in required if n != MESSAGE]})
        self.members["_check_inputs"] = staticmethod(check if names else dict)
        if defaults:
            try:
                schema_check({**schema, "required": []})(defaults)
            except ArgumentError as error:
                message = f"A default does not fit its input: {error}. Correct it."
                raise Fault(("input", "default" if given else "schema"), message) from None

    def place_of(self, name: str) -> Key:
        """Where an input is written, as `name?(array)` or under `properties`."""
        for key in self.manifest.origin.lines:
            listed = key[:-1] in (("input", "schema"), ("input", "schema", "properties"))
            if listed and str(key[-1]).partition("(")[0].rstrip("? ") == name:
                return key
        return ("input",)

    def add_field(self, name: str, key: Key, required: bool, default: object = None) -> str:
        # A dataclass writes its `__init__` as source code, so only a true name may get there.
        field = unicodedata.normalize("NFKC", name).replace("-", "_").replace(" ", "_")
        if not field.isidentifier() or field.startswith("_"):
            raise Fault(key, f"Begin the input {shown(name)} with a letter, and add no signs.")
        if field in self.base.field_names() and not (self.is_chat and hasattr(ChatAgent, field)):
            return field
        if required and self.is_chat:
            raise Fault(
                key,
                f"{name} is required, and a chat gives an agent only the message. Make it optional "
                "with `?`, give it a value under `input.default`, or call it `message`.",
            )
        while keyword.iskeyword(field) or self.taken(field):
            field += "_"
        self.fields[field] = Any
        if not required:
            fresh = functools.partial(copy.deepcopy, default)
            self.members[field] = dataclasses.field(default_factory=fresh)
        return field

    def add_concerns(self) -> None:
        if len(self.manifest.concerns) > MAX_CONCERNS:
            raise Fault(("activeagent", "concerns"), f"Use {MAX_CONCERNS} concerns at most.")
        for number, (concern, options) in enumerate(self.manifest.concerns):
            key = ("activeagent", "concerns", number)
            if concern == "has_context":
                self.add_context(key, **options)
            elif concern == "has_memory":
                self.declare("memory", has_memory(**options), key)
            elif concern == "has_reasons":
                self.declare("reasons", has_reasons(**options), key)

    def add_context(self, key: Key, name: str = "conversation", **options: Any) -> None:
        subject = options.get("contextual")
        if self.is_chat and name == "conversation":
            if options.get("contextual", "user") != "user" or options.get("auto_save") is False:
                message = "In a chat, `conversation` is the user's own and is always saved."
                raise Fault(key, f"{message} Give this context another `name`.")
            return
        if subject in self.inputs:
            options["contextual"] = self.inputs[subject]
        elif subject and subject not in (*self.fields, *self.base.field_names()):
            options["contextual"] = self.add_field(subject, key, required=True)
        if name != "context" and self.taken(name):
            raise Fault(key, f"The agent already has a {name!r}. Give this context another name.")
        self.declare(name, has_context(**options), key)

    def declare(self, name: str, declaration: object, key: Key) -> None:
        if name in self.members or name in self.fields:
            raise Fault(key, f"The agent already has a {name!r}. Remove or rename one of them.")
        self.members[name] = declaration

    def add_tools(self) -> None:
        for number, tool in enumerate(self.manifest.tools):
            name = tool["name"].replace("-", "_")
            # A call goes to the method of its name, which must never be one of the library's.
            ours = any(_in_library(cls, name) for base in self.bases for cls in base.__mro__)
            method = getattr(self.base, name, None)
            written = inspect.isfunction(method) and not hasattr(method, "__action__")
            if name.startswith("_") or ours or (self.taken(name) and not written):
                message = f"The agent uses the name {name!r} for something else. Rename the tool."
                raise Fault(("tools", number), message)
            if not written:
                self.members[name] = unwritten(name)

    def add_instructions(self) -> None:
        text = self.manifest.instructions
        known = {*self.inputs, *self.fields, *self.base.field_names(), *_ALWAYS_KNOWN}
        for name, at in variables(text).items():
            if name not in known:
                message = (
                    f"The instructions use {shown(name)}, which is not an input. Add it under "
                    r"`input.schema`, or write \{{ to show the braces as text."
                )
                raise Fault((BODY,), message, text.count("\n", 0, at))
        self.members["instructions"] = template = HandlebarsTemplate(text)
        template.fields = self.inputs


def _is_plain_text(schema: Json) -> bool:
    return schema.get("type") == "string" and schema.keys() <= {"type", "description"}


def _check_model(name: str) -> None:
    if not is_model_name(name):
        providers = ", ".join([*PRESETS, LOCAL.name])
        raise wrong(("model",), name, f"a model of one of these providers: {providers}")
    provider, _, model = name.partition("/")
    if provider.lower() == LOCAL.name and name != environment.settings.model:
        from webapp.providers.embedded.source import HubSource, parse
        from webapp.providers.embedded.status import EmbeddedModelError

        try:
            on_hub = isinstance(parse(model), HubSource)
        except EmbeddedModelError:
            on_hub = False
        if not on_hub:
            wanted = "local/default or local/OWNER/REPO. Only GLASSDESK_MODEL may name a file"
            raise wrong(("model",), name, wanted)

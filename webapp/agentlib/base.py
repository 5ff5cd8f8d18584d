"""What `ApplicationAgent` and every mixin share: fields, settings, and the hooks of a turn."""

import dataclasses
import functools
import inspect
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, ClassVar, dataclass_transform

from sqlalchemy.orm import Session

from webapp.agentlib.errors import DeclarationError
from webapp.agentlib.events import Event
from webapp.agentlib.running import running_call
from webapp.agentlib.settings_check import check_settings
from webapp.agentlib.tool_marks import marks_of
from webapp.agentlib.tool_schemas import Tool, method_tool
from webapp.providers.exchange import Json
from webapp.storage import ContextBase, User
from webapp.storage.base import record_key, slug_of


class Declaration:
    """Something that an agent's class body declares, such as `has_context(...)`."""

    mixin: ClassVar[str]  # The base class that it needs.
    name = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.owner = name, owner

    def check(self, cls: type[AgentBase]) -> None:
        """Raise `DeclarationError` if this cannot work on the class."""


@dataclasses.dataclass(frozen=True, slots=True)
class ReasoningPolicy:
    think: bool = False
    budget_tokens: int | None = None
    persist: bool = False
    redact: bool = False


@dataclass_transform(kw_only_default=True, eq_default=False)
class AgentBase:
    """Annotated attributes are fields, passed by keyword. Settings are plain class attributes."""

    model: ClassVar[str | None] = None
    fallback_models: ClassVar[Sequence[str]] = ()
    instructions: ClassVar[str] = ""
    temperature: ClassVar[float | None] = None
    top_p: ClassVar[float | None] = None
    max_tokens: ClassVar[int | None] = None
    stop_sequences: ClassVar[Sequence[str]] = ()
    max_steps: ClassVar[int] = 20
    max_cost_per_turn: ClassVar[Decimal | None] = None
    tool_timeout: ClassVar[float] = 600
    slug: ClassVar[str] = ""
    manifest_fingerprint: ClassVar[str | None] = None

    _members: ClassVar[dict[str, Any]] = {}
    # Actions store their name here, and warnings wait here for the next turn.
    _action = ""
    _notices = tuple[str, ...]()

    def __init_subclass__(cls) -> None:
        if not cls.__name__.isidentifier():
            raise DeclarationError("An agent is stored under its class's name. Give it one.")
        doc = cls.__doc__
        try:
            dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False, match_args=False)
        except ValueError as error:
            raise DeclarationError(
                f"{cls.__name__}: {error}. If it is a setting, remove its annotation."
            ) from None
        cls.__doc__ = doc  # In place of the signature that `dataclass` makes up.
        _check_fields(cls)
        for name in cls.actions():
            _own_action(cls, name)
        if "slug" not in vars(cls):
            cls.slug = slug_of(cls.__name__)
        cls._members = {}
        for base in reversed(cls.__mro__):
            cls._members |= vars(base)
        check_settings(cls, cls.field_names())
        bases = {base.__name__ for base in cls.__mro__}
        for name, member in cls._members.items():
            if _is_uncalled(member):
                raise DeclarationError(
                    f"{cls.__name__}.{name} lacks its brackets. Write `{member.__name__}()`."
                )
            is_tool = any(marks_of(m).is_tool for m in (member, _wrapped(member)))
            if is_tool and not inspect.isfunction(member):
                raise DeclarationError(
                    f"{cls.__name__}.{name} is a {type(member).__name__}. Make it a plain method, "
                    "and use `@cached` to keep its results."
                )
            needs = "HasTools" if is_tool else isinstance(member, Declaration) and member.mixin
            if needs and needs not in bases:
                raise DeclarationError(
                    f"{cls.__name__}.{name} needs {needs}. Add it to the class's bases."
                )
            if isinstance(member, Declaration):
                member.check(cls)

    @classmethod
    def declarations[D: Declaration](cls, kind: type[D]) -> list[D]:
        """In the order declared, inherited ones first."""
        return [member for member in cls._members.values() if isinstance(member, kind)]

    @classmethod
    def field_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]

    @classmethod
    def actions(cls) -> list[str]:
        """In the order declared."""
        inherited = (vars(base).items() for base in reversed(cls.__mro__))
        marked = (name for members in inherited for name, m in members if hasattr(m, "__action__"))
        return list(dict.fromkeys(marked))

    @property
    def current_action(self) -> str:
        """The action that is running or ran last, or else the first declared."""
        return self._action or next(iter(self.actions()), "")

    @property
    def owner(self) -> User | None:
        """The person whose turns these are: the `user` field, or else any field with a `User`."""
        values = (getattr(self, name, None) for name in ("user", *self.field_names()))
        return next((value for value in values if isinstance(value, User)), None)

    def parties(self) -> dict[str, str]:
        """Whom and what this agent acts for. Cached results and approvals are theirs alone."""
        return identities(user=getattr(self, "user", None) or self.owner)

    @property
    def session(self) -> Session:
        """The running tool's own database session. It is committed when the tool returns."""
        if (call := running_call.get()) is None:
            raise LookupError("`self.session` exists only while a tool runs.")
        return call.session

    def notify(self, text: str) -> None:
        """Show a notice with the turn that is running, or with the next one."""
        self._notices = (*self._notices, text)

    def on_event(self, event: Event) -> None:
        """Sees each event before the caller does. An override calls `super()`."""

    def find_tool(self, schema: Json) -> Tool:
        return method_tool(type(self), schema)

    def _file_tools(self) -> Sequence[Json]:
        """Offered when a file in the history is too long for the prompt."""
        return ()

    def describe_call(self, tool: Tool, arguments: Json) -> str | None:
        return None

    def reasoning_policy(self) -> ReasoningPolicy:
        return ReasoningPolicy()

    def open_transcript(self, context_id: int | None = None) -> ContextBase | None:
        """The context in which a turn is saved. A resumed turn names the one it began in."""
        return None

    def tool_invocations(self) -> Sequence[Json]:
        """Override to give stored tool rows the `arguments` and `duration_ms` that you know.

        Records are matched to calls by `tool_call_id`, or by position if they have none.
        """
        return ()


def field_values(agent: AgentBase) -> Json:
    return {name: getattr(agent, name) for name in agent.field_names()}


def missing_field(cls: type[AgentBase], supplier: type[AgentBase]) -> str | None:
    """One that `cls` has no default for, and that `supplier` cannot pass on."""
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    required = (f.name for f in fields if f.default is f.default_factory is dataclasses.MISSING)
    return next((name for name in required if name not in supplier.field_names()), None)


def identities(**subjects: object) -> dict[str, str]:
    """Each subject's type and id. One that has no id is left out."""
    found = {}
    for name, subject in subjects.items():
        with suppress(ValueError):
            found[name] = ":".join(record_key(subject))
    return found


def _is_uncalled(member: object) -> bool:
    ours = inspect.isfunction(member) and str(member.__module__).startswith("webapp.agentlib.")
    return ours and getattr(member, "__qualname__", "").startswith("has_")


def _wrapped(member: object) -> object:
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    return member.fget if isinstance(member, property) else None


def _check_fields(cls: type[AgentBase]) -> None:
    for field in dataclasses.fields(cls):  # type: ignore[arg-type]
        where, member = (
            f"{cls.__name__}.{field.name}",
            inspect.getattr_static(cls, field.name, None),
        )
        if isinstance(member, Declaration) and field.name in vars(cls):
            raise DeclarationError(f"{where} is not a field. Remove its annotation.")
        if isinstance(member, Declaration | property) or (
            inspect.isfunction(member) and field.name not in vars(cls)
        ):
            raise DeclarationError(f"{where} hides something that it inherits. Rename the field.")


def _own_action(cls: type[AgentBase], name: str) -> None:
    """Make `cls.name` know its class, even if it is inherited, so that it can be another's tool."""
    action = getattr(cls, name)
    if not hasattr(action, "__action__"):
        raise DeclarationError(f"{cls.__name__}.{name} overrides an action. Mark it `@action`.")
    if name not in vars(cls):

        def inherited(self: AgentBase, /, *args: Any, **kwargs: Any) -> Any:
            return getattr(super(cls, self), name)(*args, **kwargs)

        setattr(cls, name, functools.wraps(action)(inherited))
    vars(getattr(cls, name))["__agent__"] = cls

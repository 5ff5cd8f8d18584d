"""`HasContext`: conversations that outlive the process."""

import re
import sys
from typing import TYPE_CHECKING, Any, ClassVar, Final, Literal, Self, overload

from webapp.agentlib.base import AgentBase, Declaration, identities
from webapp.agentlib.errors import DeclarationError
from webapp.agentlib.thread import Context
from webapp.providers.exchange import Json
from webapp.storage import AgentContext, ContextBase, GenerationBase, MessageBase, Record

Contextual = str | Literal[False] | None
_FLAT_NAME = re.compile(
    r"(?P<verb>load|create)_(?P<a>\w+)"
    r"|add_(?P<b>\w+)_(?P<role>user|assistant)_message"
    r"|(?P<c>\w+?)_(?P<noun>messages|result|last_generation|summary)"
)


class ContextDeclaration[C: ContextBase](Declaration):
    mixin = "HasContext"

    def __init__(self, model: type[C], contextual: Contextual, auto_save: bool) -> None:
        self.model: Final = model  # So that a subclass may declare a narrower one.
        self.contextual, self.auto_save = contextual, auto_save

    def check(self, cls: type[AgentBase]) -> None:
        if self.contextual and self.contextual not in cls.field_names():
            raise DeclarationError(
                f"{cls.__name__}.{self.name} hangs off {self.contextual!r}, which is not a field. "
                f"Add `{self.contextual}: YourModel` to the class."
            )

    def handle(self, agent: HasContext) -> Context[C]:
        return Context(agent, self)

    @overload
    def __get__(self, agent: None, owner: type) -> Self: ...
    @overload
    def __get__(self, agent: HasContext, owner: type) -> Context[C]: ...
    def __get__(self, agent: HasContext | None, owner: type) -> Self | Context[C]:
        if agent is None:
            return self
        handle: Context[C] = vars(agent).setdefault(self.name, self.handle(agent))
        return handle


@overload
def has_context(
    *, contextual: Contextual = None, auto_save: bool = True
) -> ContextDeclaration[AgentContext]: ...
@overload
def has_context[C: ContextBase](
    *,
    contextual: Contextual = None,
    auto_save: bool = True,
    model: type[C],
    message_model: type[MessageBase] | None = None,
    generation_model: type[GenerationBase] | None = None,
) -> ContextDeclaration[C]: ...
def has_context(
    *,
    contextual: Contextual = None,
    auto_save: bool = True,
    model: type[ContextBase] = AgentContext,
    message_model: type[MessageBase] | None = None,
    generation_model: type[GenerationBase] | None = None,
) -> ContextDeclaration[ContextBase]:
    """Declare a thread.

    `contextual` names the field that it hangs off. With `None` each agent instance starts an
    ownerless thread, and with `False` there is none until you call `load` or `create`.
    """
    if not (isinstance(model, type) and issubclass(model, ContextBase)):
        raise DeclarationError(f"model= takes a subclass of ContextBase, not {model!r}.")
    if model is not AgentContext:
        model.message_model = message_model or _partner(model, MessageBase, "message")
        model.generation_model = generation_model or _partner(model, GenerationBase, "generation")
    elif message_model or generation_model:
        raise DeclarationError("Custom message and generation tables need a custom model= too.")
    return ContextDeclaration(model, contextual, auto_save)


def _partner[R: Record](model: type[ContextBase], base: type[R], kind: str) -> type[R]:
    """`ChatSession` goes with `ChatSessionMessage` or `ChatMessage`, from the same module."""
    known: type[R] | None = vars(model).get(f"{kind}_model")
    stems = (model.__name__, re.sub("(Context|Session)$", "", model.__name__))
    names = [stem + kind.title() for stem in stems]
    nearby = [c for c in reversed(base.__subclasses__()) if c.__module__ == model.__module__]
    exported = [getattr(sys.modules.get(model.__module__), name, None) for name in names]
    for found in (known, *exported, *(c for c in nearby if c.__name__ in names)):
        if isinstance(found, type) and issubclass(found, base):
            return found
    raise DeclarationError(
        f"{model.__name__} has no table for its {kind}s. Define "
        f"`class {names[1]}({base.__name__})` beside it, or pass {kind}_model=."
    )


class _FirstContext(ContextDeclaration[ContextBase]):
    """Stands for whichever context is declared first, so that shared code need not know it."""

    def __init__(self) -> None:
        super().__init__(AgentContext, False, False)

    def handle(self, agent: HasContext) -> Context[ContextBase]:
        if not (contexts := agent.contexts):
            raise DeclarationError(
                f"{type(agent).__name__} has no context. Add `context = has_context()` to it."
            )
        return contexts[0]


def _is_context(member: object) -> bool:
    return isinstance(member, ContextDeclaration) and not isinstance(member, _FirstContext)


class HasContext(AgentBase):
    context: ClassVar[ContextDeclaration[ContextBase]] = _FirstContext()
    _declared: ClassVar[list[ContextDeclaration[ContextBase]]] = []

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # In the order first written, so that declaring one again keeps its place.
        inherited = (item for base in reversed(cls.__mro__) for item in vars(base).items())
        names = dict.fromkeys(name for name, member in inherited if _is_context(member))
        cls._declared = [cls._members[n] for n in names if _is_context(cls._members[n])]

    @property
    def contexts(self) -> list[Context[ContextBase]]:
        return [getattr(self, declaration.name) for declaration in self._declared]

    def parties(self) -> dict[str, str]:
        fields = (declared.contextual for declared in self._declared if declared.contextual)
        return identities(**{name: getattr(self, name) for name in fields}) | super().parties()

    def open_transcript(self, context_id: int | None = None) -> ContextBase | None:
        if not (contexts := self.contexts):
            return super().open_transcript(context_id)
        if context_id:
            contexts[0].rejoin(context_id)
        records = [context.existing() for context in contexts]
        return records[0] if self._declared[0].auto_save else None

    def load_context(self, **where: Any) -> Context[ContextBase]:
        return self.context.load(**where)

    def create_context(self, **where: Any) -> Context[ContextBase]:
        return self.context.create(**where)

    def add_user_message(self, content: str) -> None:
        self.context.add_user_message(content)

    def add_assistant_message(self, content: str) -> None:
        self.context.add_assistant_message(content)

    @property
    def context_messages(self) -> list[Json]:
        return self.context.messages

    @property
    def context_result(self) -> str | None:
        return self.context.result

    @property
    def context_last_generation(self) -> GenerationBase | None:
        return self.context.last_generation

    @property
    def context_summary(self) -> Json:
        return self.context.summary

    if not TYPE_CHECKING:  # Hidden from type checkers, so that they still catch a misspelt name.

        def __getattr__(self, name):
            if flat := _FLAT_NAME.fullmatch(name):
                context = flat["a"] or flat["b"] or flat["c"]
                if isinstance(self._members.get(context), ContextDeclaration):
                    member = flat["verb"] or flat["noun"] or f"add_{flat['role']}_message"
                    return getattr(getattr(self, context), member)
            return object.__getattribute__(self, name)

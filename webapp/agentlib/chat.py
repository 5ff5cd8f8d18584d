"""`ChatAgent`: every mixin, ready for the chat page."""

import inspect
from collections.abc import Sequence
from typing import ClassVar, Self, cast

from webapp.agentlib.application import ApplicationAgent, action
from webapp.agentlib.context import ContextDeclaration, HasContext
from webapp.agentlib.errors import DeclarationError
from webapp.agentlib.file_tools import file_tool, file_tool_schemas
from webapp.agentlib.memory import HasMemory
from webapp.agentlib.prompt import Prompt
from webapp.agentlib.reasons import HasReasons, has_reasons
from webapp.agentlib.running import running_call
from webapp.agentlib.thread import _FROM_FIELD, Context
from webapp.agentlib.tool_schemas import Tool
from webapp.agentlib.updates import StreamsToolUpdates
from webapp.providers.exchange import Json
from webapp.storage import AgentContext, User
from webapp.storage.base import record_key
from webapp.storage.database import database
from webapp.storage.statements import read_record


class Chat(Context[AgentContext]):
    """The chat given as `chat_id`, or a new one. It stays the same from action to action."""

    def existing(self) -> AgentContext:
        agent = cast("ChatAgent", self._agent)
        if self._pinned is None:
            if agent.chat_id is None:
                self.create()
            else:
                self.load(context_id=agent.chat_id)
        assert self._pinned is not None
        return self._pinned

    @property
    def messages(self) -> list[Json]:
        """Reading makes no chat, so a message that is refused leaves no empty one behind."""
        return [] if cast("ChatAgent", self._agent).chat_id is None else super().messages

    def rejoin(self, context_id: int) -> None:
        self.load(context_id=context_id)

    def load(self, *, contextable: object = _FROM_FIELD, context_id: int | None = None) -> Self:
        if context_id is None:
            self.existing()
            return self
        with database().read() as connection:
            chat, owner = read_record(connection, AgentContext, context_id), self._agent.owner
        if chat is None or chat.owner_id != (owner and owner.id):
            raise LookupError(f"There is no chat {context_id} for this user.")
        return self.keep_to(chat)

    def create(self, *, contextable: object = _FROM_FIELD) -> Self:
        agent = cast("ChatAgent", self._agent)
        # What an agent says as another's tool is no chat of the person's.
        nested = running_call.get() is not None
        values = agent.chat_columns(agent.owner) | {"is_chat": not nested, "for_one_call": nested}
        return self.keep_to(AgentContext(**values).save())

    def keep_to(self, chat: AgentContext) -> Self:
        self._pinned = chat
        cast("ChatAgent", self._agent).chat_id = chat.id
        return self


class _ChatDeclaration(ContextDeclaration[AgentContext]):
    def handle(self, agent: HasContext) -> Chat:
        return Chat(agent, self)


class ChatAgent(ApplicationAgent, HasContext, HasMemory, StreamsToolUpdates, HasReasons):
    # Someone is always signed in to the app. Only a script can leave this out, and get None.
    user: User = cast("User", None)
    chat_id: int | None = None

    title: ClassVar[str] = ""
    description: ClassVar[str] = ""
    starters: ClassVar[Sequence[str]] = ()  # Questions that an empty chat suggests.

    conversation: ClassVar[ContextDeclaration[AgentContext]] = _ChatDeclaration(
        AgentContext, "user", True
    )
    reasons = has_reasons(auto_capture=False, persist=True)

    def __init_subclass__(cls) -> None:
        if "conversation" in vars(cls):
            raise DeclarationError(
                f"{cls.__name__}.conversation is the chat itself. Give your context another name."
            )
        if isinstance(cls.starters, str):
            raise DeclarationError(
                f"{cls.__name__}.starters is a string. Make it a list of strings."
            )
        doc = inspect.cleandoc(vars(cls).get("__doc__") or "")
        super().__init_subclass__()
        if "title" not in vars(cls):
            cls.title = cls.slug.replace("-", " ").capitalize()
        if "description" not in vars(cls):
            cls.description = " ".join(doc.partition("\n\n")[0].split())

    @classmethod
    def chat_columns(cls, user: User | None) -> Json:
        kind, key = record_key(user) if user else (None, None)
        return {
            "owner_id": user and user.id,
            "contextable_type": kind,
            "contextable_id": key,
            "agent_name": cls.__name__,
            "agent": cls.slug,
            "action_name": "answer",
            "name": "conversation",
            "is_chat": True,
        }

    def _file_tools(self) -> Sequence[Json]:
        return file_tool_schemas()

    def find_tool(self, schema: Json) -> Tool:
        return file_tool(schema, self.chat_id) or super().find_tool(schema)

    @action
    def answer(self, message: str) -> Prompt:
        return self.prompt(message, history=self.conversation.messages, tools=self.tools)

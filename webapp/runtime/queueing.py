"""Accepts a message. Once one of these returns, the question is on disk with a pending run."""

import secrets
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, select
from sqlalchemy.exc import IntegrityError

from webapp.agentlib import ChatAgent
from webapp.files.contents import Contents
from webapp.providers.exchange import Json
from webapp.providers.text import clean
from webapp.reports.branches import Tree
from webapp.storage import AgentContext, AgentMessage, AgentRun, User, statements
from webapp.storage.attachments import attach
from webapp.storage.columns import now
from webapp.storage.contexts import title_from
from webapp.storage.database import database
from webapp.storage.runs import new_trace_id, unfinished_turns
from webapp.storage.statements import insert_row, update_row

MAX_MESSAGE = 2_000_000
MAX_CLIENT_ID = 200
MAX_QUEUED_PER_CHAT = 20

_REPEAT = select(AgentRun.context_id, AgentRun.id).where(
    AgentRun.owner_id == bindparam("owner"), AgentRun.client_id == bindparam("client")
)


class Refused(Exception):
    """A request that cannot be met as things are. The message is for the person who made it."""

    def __init__(self, message: str, status: int = 422) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, slots=True)
class Accepted:
    chat_id: int
    run_id: int
    is_new: bool = True


@dataclass(frozen=True, slots=True)
class Sending:
    user: User
    agent: type[ChatAgent]
    client_id: str = ""
    model: str | None = None
    uploads: Sequence[Contents] = ()
    root: str = ""  # The path under which the app is served, for links to the uploads.

    def new_chat(self, message: str) -> Accepted:
        message = _checked(message, self.uploads)
        title = title_from(message or ", ".join(file.name for file in self.uploads))
        chat = self.agent.chat_columns(self.user) | {"model": self.model}
        chat |= {"title": title, "read_at": now()}

        def write(connection: Connection) -> Accepted:
            return self._repeat(connection, None) or self._queue(
                connection, None, insert_row(connection, AgentContext, chat), message
            )

        return self._once(write, None)

    def next_turn(self, chat: AgentContext, message: str) -> Accepted:
        """It waits for any turn that is running, and then joins the active branch."""
        message = _checked(message, self.uploads)

        def write(connection: Connection) -> Accepted:
            if repeat := self._repeat(connection, chat.id):
                return repeat
            if _turns_ahead(connection, chat) >= MAX_QUEUED_PER_CHAT:
                raise Refused(f"At most {MAX_QUEUED_PER_CHAT} messages can wait in a chat.", 429)
            return self._queue(connection, chat.id, chat.id, message)

        return self._once(write, chat.id)

    def edit(
        self, chat: AgentContext, parent_id: int | None, message: str, files: Sequence[Json] = ()
    ) -> Accepted:
        """Ask something else after this message, on a new branch. `files` are the labels kept."""
        message = _checked(message, files)

        def write(connection: Connection) -> Accepted:
            if repeat := self._repeat(connection, chat.id):
                return repeat
            require_idle(connection, chat)
            row: Json = {"role": "user", "content": message, "parent_id": parent_id}
            row["files"] = list(files) or None
            chat.append(connection, [row])
            place = {"question_id": row["id"], "leaf_id": row["id"]}
            return self._queue(connection, chat.id, chat.id, message, **place)

        return self._once(write, chat.id)

    def answer_again(self, chat: AgentContext, end: AgentMessage, *, keep_tools: bool) -> Accepted:
        """A new answer to the exchange that ends at `end`. It may go on from the tool results."""

        def write(connection: Connection) -> Accepted:
            if repeat := self._repeat(connection, chat.id):
                return repeat
            require_idle(connection, chat)
            ids = Tree(connection, chat.id).exchange(end.id).ids
            found = select(AgentMessage.id, AgentMessage.role, AgentMessage.content)
            rows = connection.execute(found.where(AgentMessage.id.in_(ids)).order_by("id")).all()
            question = rows[0]
            if question.role != "user":
                raise Refused("This reply has no question to answer again.")
            leaf = max(r.id for r in rows if r is question or (keep_tools and r.role == "tool"))
            typed = select(AgentRun.input_prompt).filter_by(
                context_id=chat.id, question_id=question.id
            )
            message = connection.scalar(typed.limit(1)) or question.content
            update_row(connection, AgentContext, chat.id, {"leaf_id": leaf})
            place = {"question_id": question.id, "leaf_id": leaf}
            return self._queue(connection, chat.id, chat.id, message, **place)

        return self._once(write, chat.id)

    def _key(self, scope: int | None) -> str:
        if len(self.client_id) > MAX_CLIENT_ID:
            raise Refused(f"A client_id has at most {MAX_CLIENT_ID} characters.")
        return f"{scope or 'new'}:{clean(self.client_id) or secrets.token_hex(16)}"

    def _repeat(self, connection: Connection, scope: int | None) -> Accepted | None:
        sent = {"owner": self.user.id, "client": self._key(scope)}
        first = statements.run(connection, _REPEAT, sent)
        return Accepted(first[0][0], first[0][1], is_new=False) if first else None

    def _once(self, write: Callable[[Connection], Accepted], scope: int | None) -> Accepted:
        try:
            return database().write(write, [scope or self._key(scope)])
        except IntegrityError:  # Another process took the same message at the same moment.
            with database().read() as connection:
                if repeat := self._repeat(connection, scope):
                    return repeat
            raise

    def _queue(
        self, connection: Connection, scope: int | None, chat_id: int, message: str, **place: int
    ) -> Accepted:
        run = {
            "owner_id": self.user.id,
            "context_id": chat_id,
            "in_chat": True,
            "agent_name": self.agent.__name__,
            "agent": self.agent.slug,
            "action_name": "answer",
            "model": self.model,
            "trace_id": new_trace_id(),
            "client_id": self._key(scope),
            "stream_id": f"tool_status:{self.user.id}:{uuid.uuid4()}",
            "input_prompt": message,
            "files": attach(connection, chat_id, self.uploads, self.root) or None,
        }
        if scope:
            update_row(connection, AgentContext, chat_id, {"archived": False, "model": self.model})
        return Accepted(chat_id, insert_row(connection, AgentRun, run | place))


def _turns_ahead(connection: Connection, chat: AgentContext) -> int:
    try:
        chat.tip(connection, lock=True)
    except LookupError:
        raise Refused("This chat has been deleted.", 404) from None
    return len(unfinished_turns(connection, chat.id))


def require_idle(connection: Connection, chat: AgentContext) -> None:
    if _turns_ahead(connection, chat):
        raise Refused("Wait for the reply to finish, or stop it, first.", 409)


def _checked(message: str, files: Sequence[object]) -> str:
    if len(message) > MAX_MESSAGE:
        raise Refused(
            f"This message has {len(message):,} characters, and the limit is {MAX_MESSAGE:,}.", 413
        )
    message = clean(message).replace("\r\n", "\n")  # Forms send each line break as two characters.
    if not (message.strip() or files):
        raise Refused("Type a message first.")
    return message if message.strip() else ""

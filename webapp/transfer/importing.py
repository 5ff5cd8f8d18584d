"""Brings an uploaded export into one person's account, chat by chat."""

import re
from collections.abc import Mapping
from functools import partial
from typing import IO

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from webapp.agentlib import ChatAgent
from webapp.files.reading import FilesRefused, read_files
from webapp.providers.text import checksum
from webapp.storage import AgentContext, User
from webapp.storage.attachments import attach
from webapp.storage.base import Json
from webapp.storage.columns import now
from webapp.storage.contexts import title_from
from webapp.storage.database import database
from webapp.storage.statements import insert_row
from webapp.transfer.exporting import identity_of, import_key
from webapp.transfer.incoming import SYSTEM, Chat, Skipped
from webapp.transfer.notes import take_notes
from webapp.transfer.ordering import oldest_first
from webapp.transfer.report import WHOLE_CHAT, Report, Unusable
from webapp.transfer.saving import Saving
from webapp.transfer.sources import Upload, read_chat

MAX_FAILURES_IN_A_ROW = 1000
_MAX_TITLE, _MAX_TAGS, _MAX_TAG = 200, 10, 40


class Import:
    """`agents` are by slug. A chat whose agent is not among them goes on with `default`."""

    def __init__(
        self, user: User, agents: Mapping[str, type[ChatAgent]], default: type[ChatAgent], root: str
    ) -> None:
        self.user, self.agents, self.default, self.root = user, agents, default, root
        self.report = Report()
        chats = select(AgentContext.id, AgentContext.created_at, AgentContext.thread_key)
        with database().read() as connection:
            rows = connection.execute(chats.filter_by(owner_id=user.id, is_chat=True)).mappings()
            self._known: dict[str, int] = {identity_of(row): row["id"] for row in rows}

    def run(self, file: IO[bytes], name: str) -> Report:
        """What was read before a fault in the file is kept, and the report names the fault."""
        try:
            upload = Upload(file, name)
            self._take_chats(upload)
            take_notes(self.user, upload.notes(), self.report)
        except Unusable as error:
            self.report.stopped = str(error)
        return self.report

    def _take_chats(self, upload: Upload) -> None:
        failures = 0
        for number, given in oldest_first(upload.chats()):
            title = given.get("title") if isinstance(given, dict) else None
            where = title if title and isinstance(title, str) else f"Item {number:,}"
            skipped = Skipped()
            try:
                self._take(read_chat(given, skipped), upload, skipped)
                failures = 0
            except Unusable as error:
                skipped = Skipped({f"{WHOLE_CHAT}{error}": 1})
                failures += 1
            except LookupError, IntegrityError:
                skipped = Skipped({"A chat that was deleted or changed during the import.": 1})
            for reason, count in (+skipped).items():
                self.report.skip(reason, where, count)
            if failures >= MAX_FAILURES_IN_A_ROW:
                raise Unusable(f"{failures:,} items in a row in {upload.name} could not be read.")

    def _take(self, chat: Chat, upload: Upload, skipped: Skipped) -> None:
        _tidy(chat, skipped)
        identity = _identity(chat)
        saving = Saving(chat, known := self._known.get(identity))
        if not saving.missing:
            self.report.known_chats += 1
            skipped.clear()
            return
        columns = self._columns(chat, skipped) | {"thread_key": import_key(self.user.id, identity)}
        open_chat = partial(insert_row, model=AgentContext, values=columns)
        if not known and any(message.files for message in saving.missing):
            self._known[identity] = saving.chat_id = database().write(open_chat)
        saving.write(open_chat, self._attach(saving, upload, skipped))
        assert saving.chat_id
        self._known[identity] = saving.chat_id
        self.report.messages += len(saving.missing)
        self.report.new_chats += not known
        self.report.extended_chats += bool(known)

    def _columns(self, chat: Chat, skipped: Skipped) -> Json:
        agent = self.agents.get(chat.agent or "", self.default)
        if chat.agent not in (None, agent.slug):
            skipped[f"An agent that is not on this server: {agent.slug} takes its place."] += 1
        times = [message.created_at for message in chat.messages if message.created_at]
        updated = min(chat.updated_at or max(times, default=chat.created_at or now()), now())
        title = " ".join(chat.title.split())[:_MAX_TITLE].rstrip()
        return agent.chat_columns(self.user) | {
            "title": title or title_from(chat.messages[0].content),
            "created_at": chat.created_at or min(times, default=updated),
            "updated_at": updated,
            "read_at": updated,
            "pinned": chat.pinned,
            "archived": chat.archived,
            "tags": _kept_tags(chat.tags, skipped) or None,
        }

    def _attach(self, saving: Saving, upload: Upload, skipped: Skipped) -> dict[int, Json]:
        """Each file is read as a new upload is. Returns their labels, by the file's numbers."""
        labels = {}
        wanted = {file.number: file for message in saving.missing for file in message.files or ()}
        for number, file in wanted.items():
            try:
                if (data := upload.attachment(file.path)) is None:
                    skipped["Attached files: only the archive of all your data holds them."] += 1
                    continue
                contents = read_files([(file.name, data)])
            except (FilesRefused, Unusable) as error:
                skipped[f"An attached file. {error}"] += 1
                continue
            assert saving.chat_id
            store = partial(attach, chat_id=saving.chat_id, files=contents, root=self.root)
            [labels[number]] = database().write(store)
            self.report.files += 1
        return labels


def _tidy(chat: Chat, skipped: Skipped) -> None:
    """Check the tree, and hang the children of a message that is left out from its parent."""
    stands_for: dict[str | None, str | None] = {None: None}
    kept = []
    for message in chat.messages:
        if message.id in stands_for or message.parent not in stands_for:
            raise Unusable(
                "Each message needs an id of its own, and a parent that comes before it."
            )
        message.parent = stands_for[message.parent]
        if message.role in ("user", "assistant", "tool"):
            stands_for[message.id] = message.id
            kept.append(message)
        else:
            stands_for[message.id] = message.parent
            skipped[SYSTEM if message.role == "system" else "Messages with an unknown role."] += 1
    if not kept:
        raise Unusable("It has no messages.")
    chat.messages, chat.leaf = kept, stands_for.get(chat.leaf) or kept[-1].id


def _kept_tags(given: list[str], skipped: Skipped) -> list[str]:
    tags = dict.fromkeys(" ".join(tag.replace(",", " ").lower().split()) for tag in given)
    kept = [tag for tag in tags if 0 < len(tag) <= _MAX_TAG and tag.isprintable()][:_MAX_TAGS]
    skipped[f"Tags past {_MAX_TAGS} to a chat, or {_MAX_TAG} characters."] += len(tags) - len(kept)
    return kept


def _identity(chat: Chat) -> str:
    """Our own ids stay as they are, so that a chat is known wherever it has been since."""
    if re.fullmatch("[0-9a-f]{32}", chat.id):
        return chat.id
    return checksum(chat.id or [chat.title, chat.created_at, chat.messages[0].content])[:32]

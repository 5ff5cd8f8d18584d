"""What an uploaded file holds: chats in one of three formats, and perhaps files and notes."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from pydantic import ValidationError

from webapp.files.contents import MAX_FILE_BYTES, MB
from webapp.transfer import chatgpt, json_stream, open_webui
from webapp.transfer.archive import MANIFEST, MEMORY
from webapp.transfer.exporting import FORMAT, VERSION
from webapp.transfer.incoming import Chat, Skipped
from webapp.transfer.report import Unusable

MAX_MEMBERS = 500_000
MAX_UNZIPPED_BYTES = 8 * 2**30
MAX_EXPANSION = 100  # Times the zip's own size. Real exports reach about 10.
ALWAYS_UNZIPPED_BYTES = 200 * MB
FIGURES = "Costs, traces and ratings: an imported turn was not run here, so it has none."
NOT_A_CHAT = "It is not a chat as Glassdesk, ChatGPT or Open WebUI exports them."
# ChatGPT splits a large export into conversations-000.json and so on.
_CHATS = re.compile(r"(?:^|/)(?:conversations(?:-\d+)?|(?:all-)?chats?-export[^/]*)\.json$", re.I)


class Upload:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self.name = file, name
        self._zip: zipfile.ZipFile | None = None
        self._folder: str | None = None  # Where our own manifest is, if the zip has one.
        size = file.seek(0, 2)
        self._allowed = min(MAX_UNZIPPED_BYTES, max(ALWAYS_UNZIPPED_BYTES, size * MAX_EXPANSION))
        file.seek(0)
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        if is_zip:
            with self._unzipping():
                self._zip = zipfile.ZipFile(file)
            if len(names := self._zip.namelist()) > MAX_MEMBERS:
                raise Unusable(f"{name} holds over {MAX_MEMBERS:,} files.")
            ours = (n.removesuffix(MANIFEST) for n in names if n.rpartition("/")[2] == MANIFEST)
            self._folder = next(ours, None)

    def chats(self) -> Iterator[Any]:
        if self._zip is None:
            yield from json_stream.items(self._file, self.name)
            return
        # A Mac adds a hidden twin of each file when it zips a folder.
        members = [
            member
            for member in self._zip.infolist()
            if member.filename.lower().endswith(".json") and "/._" not in f"/{member.filename}"
        ]
        if self._folder is not None:
            members = [m for m in members if m.filename.startswith(f"{self._folder}chats/")]
        elif not (members := [m for m in members if _CHATS.search(m.filename)] or members):
            raise Unusable(f"{self.name} holds no conversations.json, and no other JSON file.")
        self._charge(sum(member.file_size for member in members))
        for member in members:
            yield from self._items(member)

    def notes(self) -> Iterator[Any]:
        if member := self._member(MEMORY):
            self._charge(member.file_size)
            yield from self._items(member)

    def attachment(self, path: str | None) -> bytes | None:
        """A file that is too large is cut just past the limit, and so is refused by name."""
        if (member := self._member(path)) is None:
            return None
        self._charge(min(member.file_size, MAX_FILE_BYTES))
        with self._open(member) as file:
            return file.read(MAX_FILE_BYTES + 1)

    def _member(self, path: str | None) -> zipfile.ZipInfo | None:
        if self._zip is None or self._folder is None or path is None:
            return None
        return self._zip.NameToInfo.get(self._folder + path)

    def _items(self, member: zipfile.ZipInfo) -> Iterator[Any]:
        with self._open(member) as file:
            yield from json_stream.items(file, member.filename[-200:])

    def _charge(self, size: int) -> None:
        """zipfile reads no more of a member than it declares, so sizes can be checked first."""
        self._allowed -= size
        if self._allowed < 0:
            raise Unusable(
                f"{self.name} unzips to more than {MAX_EXPANSION} times its size, or to over "
                f"{MAX_UNZIPPED_BYTES // 2**30} GB. Unzip it, and import its JSON files."
            )

    @contextmanager
    def _open(self, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
        assert self._zip
        # zipfile puts no bound on what one read of the other methods expands to.
        is_plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if member.flag_bits & 1 or not is_plain:
            raise Unusable(f"{self.name} has a password or an unusual compression. Unzip it first.")
        with self._unzipping(), self._zip.open(member) as file:
            yield file

    @contextmanager
    def _unzipping(self) -> Iterator[None]:
        try:
            yield
        except zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError:
            raise Unusable(f"{self.name} is a damaged zip. Download the export again.") from None


def read_chat(given: object, skipped: Skipped) -> Chat:
    if not isinstance(given, dict):
        raise Unusable(NOT_A_CHAT)
    try:
        if given.get("format") == FORMAT:
            if given.get("version") not in (VERSION, str(VERSION)):
                raise Unusable(f"It is not in version {VERSION} of the format. Upgrade Glassdesk.")
            skipped[FIGURES] += len(turns) if isinstance(turns := given.get("turns"), list) else 0
            return Chat.model_validate(given)
        if "mapping" in given:
            return chatgpt.read(given, skipped)
        if given.keys() & {"chat", "history"}:
            return open_webui.read(given, skipped)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        name = next((part for part in reversed(first["loc"]) if isinstance(part, str)), "content")
        problem = re.sub(r" or instance of \w+", "", first["msg"])
        raise Unusable(f"Its “{name[:40]}” cannot be read. {problem[:200]}.") from None
    except RecursionError:
        raise Unusable("It is nested hundreds of levels deep.") from None
    raise Unusable(NOT_A_CHAT)

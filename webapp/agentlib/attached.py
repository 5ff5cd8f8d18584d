"""Puts attached files into a request as it is sent. What is stored holds only their labels."""

import base64
import html
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from webapp.providers.catalog import Model
from webapp.providers.errors import ProviderError, RefusalError, UnavailableError
from webapp.providers.exchange import Json, Request
from webapp.providers.presets import LOCAL
from webapp.storage import Attachment
from webapp.storage.messages import StoredMessage

ASSUMED_WINDOW = 32_000
NO_TEXT = "(This page has no text. It may be a picture or a scan.)"
MAX_IMAGES = 20  # In one request. The newest are sent.
_MOST_ROOM = 200_000  # A file is paid for again at every step of every turn.
_ALWAYS_WHOLE = 100  # Tokens. Saying that a file is left out takes about as many.
_ABOUT_IMAGES = re.compile(r"image|vision|multi.?modal", re.IGNORECASE)
# How many images a model took after it refused more, by its name and the newest image.
_taken: OrderedDict[tuple[object, ...], int] = OrderedDict()
_taken_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class Allowance:
    """Decides which files are sent whole. With the messages, it is enough to rebuild a request."""

    room: int  # Tokens for the files of the last question.
    room_in_all: int  # Earlier files are sent while the total stays under this.
    images: int


class WithFiles(StoredMessage):
    """A message as it is sent. `plain` is the one that is stored."""

    plain: StoredMessage


def files_of(message: Json) -> Sequence[Json]:
    return getattr(message, "files", None) or ()


def _choose(messages: Sequence[Json], allowance: Allowance) -> Iterator[tuple[int, Json, bool]]:
    """Newest first, so that leaving out the start of a conversation changes no later choice."""
    room, used, images = allowance.room, 0, allowance.images
    for index in reversed(range(len(messages))):
        for label in files_of(messages[index]):
            is_image, tokens = label["kind"] == "image", label["tokens"]
            whole = tokens <= max(room - used, _ALWAYS_WHOLE) and (images > 0 or not is_image)
            if whole:
                used, images = used + tokens, images - is_image
            yield index, label, whole
        if messages[index]["role"] == "user":
            room = allowance.room_in_all


class Expander:
    """Reads each file once. With `names_only`, it reads none: that is for someone else's eyes."""

    def __init__(self, *, names_only: bool = False) -> None:
        self._names_only = names_only
        self._parts: dict[tuple[int, bool], list[str | Json]] = {}

    def expand(self, messages: Sequence[Json], allowance: Allowance) -> list[Json]:
        parts: dict[int, list[str | Json]] = {}
        for index, label, whole in _choose(messages, allowance):
            if (key := (label["id"], whole)) not in self._parts:
                self._parts[key] = self._file(label, whole)
            parts.setdefault(index, []).extend(self._parts[key])
        return [_joined(m, parts[n]) if n in parts else m for n, m in enumerate(messages)]

    def _file(self, label: Json, whole: bool) -> list[str | Json]:
        tag = f'file number="{label["number"]}" name="{html.escape(label["name"], False)}"'
        if label["kind"] == "image" and not whole:
            return [f"<{tag}>An image that you cannot see. Say so if it matters.</file>"]
        if not whole:
            return [
                f'<{tag} pages="{label["pages"]}">Too long to include here. '
                "Use search_files and read_file to look into it.</file>"
            ]
        if self._names_only:
            return [f"<{tag}>(Sent whole. Only its owner can see it.)</file>"]
        if (file := Attachment.find(label["id"])) is None:
            return [f"<{tag}>This file has been deleted.</file>"]
        if file.kind == "image":
            return [f"<{tag} />", _image_part(file.read(Attachment.picture)[0])]
        if file.kind != "pdf":
            return [f"<{tag}>\n{file.read(Attachment.text)[0]}\n</file>"]
        pages = (f"[Page {n}]\n{text or NO_TEXT}" for n, text in enumerate(file.page_texts(), 1))
        return ["\n".join([f'<{tag} link_to_cite="{file.link("PAGE")}">', *pages, "</file>"])]


def with_file_names(messages: Sequence[Json], stored_request: Json) -> Sequence[Json]:
    """A stored request's messages, saying which files each had but not what they hold."""
    if not (files := stored_request.get("files")):
        return messages
    return Expander(names_only=True).expand(messages, Allowance(**files))


def _image_part(picture: bytes) -> Json:
    kind = "png" if picture.startswith(b"\x89PNG") else "jpeg"
    url = f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _joined(message: Json, parts: list[str | Json]) -> WithFiles:
    """A list only if it must be: some providers take nothing but a string."""
    assert isinstance(message, StoredMessage)
    sent = WithFiles(message)
    vars(sent).update(vars(message), plain=message)
    parts = [*parts, message["content"]] if message["content"] else parts
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) == len(parts):
        sent["content"] = "\n\n".join(texts)
    else:
        sent["content"] = [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]
    return sent


class FileSender:
    """One turn's choices about its files."""

    def __init__(self, notice: Callable[[str, str], None]) -> None:
        self._notice = notice
        self._expander = Expander()
        self.tools: Callable[[], Sequence[Json]] = tuple  # Those that reach the chat's files.
        self.offered: dict[str, Json] = {}
        self.allowance: Allowance | None = None
        self._image_limits: dict[str, int] = {}
        self._images_sent = self._images_asked_about = 0
        self._said = self._untold = ""
        self._key: tuple[object, ...] = ()

    def add_to(self, request: Request, model: Model, window: int | None, size: int) -> Request:
        """`size` is the request's tokens without its files. `allowance` then says what was done."""
        messages, window = request.messages, window or ASSUMED_WINDOW
        images = [label for m in messages for label in files_of(m) if label["kind"] == "image"]
        question = next(m for m in reversed(messages) if m["role"] == "user")
        self._images_asked_about = sum(label in images for label in files_of(question))
        room = min(window // 2, _MOST_ROOM)
        # Earlier files give way before the conversation does, since the tools still reach them.
        spare = window * 2 // 3 - size
        self.allowance = Allowance(room, min(room, spare), self._image_limit(model, images))
        choices = [(label, whole) for _, label, whole in _choose(messages, self.allowance)]
        left_out = [label for label, whole in choices if not whole]
        unseen = [label for label in left_out if label["kind"] == "image"]
        self._images_sent = len(images) - len(unseen)
        if unseen:
            self._tell_of(unseen, model)
        tools = request.tools
        if len(left_out) > len(unseen):
            own = {tool.get("name") for tool in tools}
            self.offered = {tool["name"]: tool for tool in self.tools() if tool["name"] not in own}
            tools = [*tools, *self.offered.values()]
        sent = self._expander.expand(messages, self.allowance)
        return replace(request, messages=sent, tools=tools)

    def _image_limit(self, model: Model, images: list[Json]) -> int:
        if not images or model.dialect.preset is LOCAL:
            return 0
        newest = Attachment.find(images[-1]["id"])
        self._key = (model.name, images[-1]["id"], newest and newest.created_at)
        return self._image_limits.get(model.name, _taken.get(self._key, MAX_IMAGES))

    def _tell_of(self, unseen: list[Json], model: Model) -> None:
        assert self.allowance
        names = unseen[0]["name"] + (f" and {len(unseen) - 1} more" if unseen[1:] else "")
        if self.allowance.images == 0:
            local = model.dialect.preset is LOCAL
            why = "The embedded model takes no images" if local else f"{model.name} refused images"
            text = f"{why}, so it has not seen {names}."
        else:
            text = f"{model.name} takes only so many images at once, so {names} went unseen."
        self._untold = text + self._said
        if model.name not in self._image_limits:  # Only success shows that images were the cause.
            self._notice("images", self._untold)

    def do_with_fewer_images(self, model: Model, error: ProviderError) -> bool:
        """Whether to ask again: with only the last question's images, and then with none.

        Providers share no words for this, so any rejection that has no other known cause counts.
        """
        rejected = type(error) is ProviderError or (type(error) is RefusalError and error.status)
        said_so = type(error) is UnavailableError and _ABOUT_IMAGES.search(error.detail)
        if not (self._images_sent and (rejected or said_so)):
            return False
        latest = self._images_asked_about
        self._image_limits[model.name] = latest if latest < self._images_sent else 0
        self._said = f" The provider said: {error.detail[:300]}"
        return True

    def note_success(self, model: Model) -> None:
        """Later turns then need not be refused first."""
        if model.name in self._image_limits:
            self._notice("images", self._untold)
            with _taken_lock:
                _taken[self._key] = self._image_limits[model.name]
                while len(_taken) > 1000:
                    _taken.popitem(last=False)

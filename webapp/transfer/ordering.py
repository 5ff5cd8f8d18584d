"""Search lists what was stored last first, so chats are stored oldest first. Exports are not."""

import marshal
import math
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import TypeAdapter

from webapp.transfer.incoming import Time
from webapp.transfer.report import Unusable

MAX_CHATS = 200_000
_TIME = TypeAdapter(Time)


def oldest_first(chats: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    """Each with its place in the file. They wait on disk, and any fault is raised after them."""
    places: list[tuple[float, int, int, int]] = []
    fault = None
    with tempfile.TemporaryFile() as spool:
        try:
            for number, chat in enumerate(chats, 1):
                if number > MAX_CHATS:
                    raise Unusable(f"One import takes {MAX_CHATS:,} chats, and this file has more.")
                start = spool.tell()
                places.append((_updated(chat), number, start, spool.write(marshal.dumps(chat))))
        except Unusable as error:
            fault = error
        for _, number, start, size in sorted(places):
            spool.seek(start)
            yield number, marshal.loads(spool.read(size))
    if fault:
        raise fault


def _updated(chat: Any) -> float:
    given = (chat.get("update_time") or chat.get("updated_at")) if isinstance(chat, dict) else None
    try:
        return _TIME.validate_python(given).timestamp()
    except ValueError:
        return math.inf

"""What an import did, and what it left out and why."""

from dataclasses import dataclass, field

from webapp.storage.base import Json

MAX_EXAMPLES = 20
WHOLE_CHAT = "A whole chat. "  # How the reason begins.
_MAX_REASONS = 50


class Unusable(Exception):
    """A file or a chat that cannot be imported. The message says why, in whole sentences."""


@dataclass
class Report:
    new_chats: int = 0
    extended_chats: int = 0
    known_chats: int = 0
    messages: int = 0
    files: int = 0
    notes: int = 0
    stopped: str | None = None  # Why the rest of the file was not read.
    skipped: dict[str, Json] = field(default_factory=dict)  # `count` and `where`, by reason.

    def skip(self, reason: str, where: str, count: int = 1) -> None:
        if reason not in self.skipped and len(self.skipped) >= _MAX_REASONS:
            reason = "Other things that could not be read."
        entry = self.skipped.setdefault(reason, {"count": 0, "where": []})
        entry["count"] += count
        if len(entry["where"]) < MAX_EXAMPLES and (where := where[:200]) not in entry["where"]:
            entry["where"].append(where)

"""The shape of a conversation: its turns, and the other versions of each."""

from collections import defaultdict
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, select

from webapp.storage import AgentMessage

_rows = AgentMessage.__table__.c
_SHAPE = (
    select(_rows.id, _rows.parent_id, _rows.role)
    .where(_rows.context_id == bindparam("context"))
    .order_by(_rows.seq)
)


@dataclass(frozen=True, slots=True)
class Exchange:
    """A question and what followed it on one branch, as message ids. It is known by its `end`."""

    ids: tuple[int, ...]

    @property
    def first(self) -> int:
        return self.ids[0]

    @property
    def end(self) -> int:
        return self.ids[-1]


class Tree:
    def __init__(self, connection: Connection, context_id: int) -> None:
        rows = connection.execute(_SHAPE, {"context": context_id}).all()
        self.parents: dict[int, int | None] = {row[0]: row[1] for row in rows}
        self.questions: set[int] = {row[0] for row in rows if row[2] == "user"}
        self._children: defaultdict[int | None, list[int]] = defaultdict(list)
        for message, parent in self.parents.items():
            self._children[parent].append(message)

    def exchange(self, end: int) -> Exchange:
        ids = [end]
        while ids[-1] not in self.questions and (parent := self.parents[ids[-1]]):
            ids.append(parent)
        return Exchange(tuple(reversed(ids)))

    def exchanges(self, leaf: int | None, limit: int | None = None) -> list[Exchange]:
        """The last `limit` on the branch that ends at `leaf`, oldest first."""
        found: list[Exchange] = []
        while leaf and len(found) != limit:
            found.append(self.exchange(leaf))
            leaf = self.parents[found[-1].first]
        return found[::-1]

    def versions(self, exchange: Exchange) -> list[int]:
        """The ends of this exchange's edits and other answers, and its own, oldest first."""
        siblings = self._children[self.parents[exchange.first]]
        ends, waiting = [], [m for m in siblings if m in self.questions or m == exchange.first]
        while waiting:
            children = self._children[message := waiting.pop()]
            replies = [child for child in children if child not in self.questions]
            if len(replies) < len(children) or not replies:
                ends.append(message)
            waiting += replies
        return sorted(ends) if exchange.end in ends else [*sorted(ends), exchange.end]

    def newest_leaf(self, end: int) -> int:
        """Where the conversation last got to after this exchange."""
        newest, waiting = end, [m for m in self._children[end] if m in self.questions]
        while waiting:
            newest = max(newest, message := waiting.pop())
            waiting += self._children[message]
        return newest

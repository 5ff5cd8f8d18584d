"""One context: a branch of its transcript, and what the whole of it cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import func, select

from webapp.reports.branches import Tree
from webapp.reports.dashboard.conditions import contexts, ledger, runs, visible
from webapp.reports.dashboard.spending import SUMS, TOKENS, Totals
from webapp.reports.transcript import AnyRow, TranscriptPage, read_page
from webapp.storage import AgentContext, User
from webapp.storage.database import database
from webapp.storage.expressions import unindexed

PAGE_TURNS = 25


@dataclass(frozen=True, slots=True)
class Conversation:
    context: AnyRow  # With its owner's name as `user`.
    page: TranscriptPage
    total: Totals
    models: Sequence[str]
    run_count: int
    branch_count: int
    active: bool


def read_context(
    viewer: User, context_id: int, *, branch: int | None = None, until: int | None = None
) -> Conversation | None:
    """The active branch, or the one that goes on from message `branch`, or up to `until`."""
    wanted = (
        select(AgentContext.__table__, User.name.label("user"))
        .outerjoin(User, User.id == contexts.owner_id)
        .where(contexts.id == context_id, *visible(viewer, contexts.owner_id))
    )
    paid = [ledger.context_id == context_id, *visible(viewer, unindexed(ledger.owner_id))]
    with database().snapshot() as connection:
        if (context := connection.execute(wanted).first()) is None:
            return None
        sums = connection.execute(select(*SUMS, *TOKENS).where(*paid))
        total = Totals(*sums.one())
        used = select(ledger.provider + "/" + ledger.model).where(*paid).distinct()
        models = sorted(connection.scalars(used))
        turns = select(func.count(), func.count(runs.finished_at)).where(
            runs.context_id == context_id, *visible(viewer, unindexed(runs.owner_id))
        )
        run_count, finished = connection.execute(turns).one()
        tree = Tree(connection, context_id)
    leaf = tree.newest_leaf(branch) if branch and branch in tree.parents else until
    page = read_page(context_id, leaf, PAGE_TURNS)
    branches = len(tree.parents.keys() - tree.parents.values())
    return Conversation(context, page, total, models, run_count, branches, finished < run_count)

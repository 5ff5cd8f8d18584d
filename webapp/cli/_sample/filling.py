"""Spreads sample chats over 90 days, and stores them a batch at a time."""

import bisect
import itertools
import random
from collections.abc import Iterator

from sqlalchemy import Connection

from webapp.cli._sample import words
from webapp.cli._sample.cast import PEOPLE, Cast, SampleAgent
from webapp.cli._sample.rows import SECOND, Tables, document, moment
from webapp.cli._sample.threads import Thread
from webapp.cli._sample.turns import Stage, Turn
from webapp.providers.exchange import Json
from webapp.storage import User
from webapp.storage.blobs import keep_blobs
from webapp.storage.columns import now
from webapp.storage.contexts import title_from
from webapp.storage.database import database

DAYS = 90
LABEL = "[Sample]"
_BATCH = 4000
_HOUR = 3600 * SECOND
_LONGEST_TURN = 600 * SECOND
_BUSYNESS = (1, 1, 1, 1, 1, 2, 3, 8, 20, 34, 40, 38, 24, 30, 38, 36, 30, 20, 10, 6, 5, 4, 2, 1)


class _Calendar:
    """Working hours in this machine's time zone, quiet weekends, and use that grows."""

    def __init__(self, dice: random.Random) -> None:
        self.end = int(now().timestamp()) * SECOND - _LONGEST_TURN
        hours = DAYS * 24 - 1
        self._start = self.end - hours * _HOUR
        moods = [dice.uniform(0.75, 1.25) for _ in range(DAYS)]
        weights = []
        for hour in range(hours):
            local = moment(self._start + hour * _HOUR).astimezone()
            weekday = 1 if local.weekday() < 5 else 0.2
            weights.append(_BUSYNESS[local.hour] * weekday * moods[hour // 24] * (1 + hour / hours))
        self._reached = [0.0, *itertools.accumulate(weights)]

    def at(self, progress: float) -> int:
        wanted = progress * self._reached[-1]
        hour = bisect.bisect_right(self._reached, wanted) - 1
        before, after = self._reached[hour : hour + 2]
        return self._start + int((hour + (wanted - before) / (after - before)) * _HOUR)


class _Filler:
    def __init__(self, total: int, seed: int) -> None:
        self.total = self.room = total
        self.dice, self.cast = random.Random(seed), Cast()
        self.calendar = _Calendar(self.dice)
        for name in PEOPLE:
            if not User.named(f"sample-{name}"):
                User.create(f"sample-{name}")
        self.people = [user.id for user in User.select()]
        ranks = range(len(self.people))
        self.keenness = list(itertools.accumulate(1 / (rank + 3) for rank in ranks))
        self.unserved = self.people[::-1]

    def batch(self, connection: Connection) -> int:
        keep_blobs(connection, self.cast.blobs())

        stage = Stage(Tables(connection), self.dice, self.room)
        # Trace ids that begin alike fall on few pages of their indexes.
        stage.trace_prefix = self.dice.randbytes(1).hex()
        while stage.room > max(0, self.room - _BATCH):
            stage.progress = (self.total - stage.room + self.dice.random()) / self.total
            self._chat(stage)
        stage.tables.store()
        made, self.room = self.room - stage.room, stage.room
        return made

    def _context(self, stage: Stage, agent: SampleAgent, at: int) -> Json:
        context = stage.tables.contexts.add(
            created_at=at,
            agent_name=agent.name,
            agent=agent.slug,
            action_name=agent.action,
            name="conversation",
            tags=document(["sample"]),
        )
        if agent is not self.cast.job:  # A script's context has no owner.
            drawn = self.dice.choices(self.people, cum_weights=self.keenness)[0]
            owner = self.unserved.pop() if self.unserved else drawn
            context.update(owner_id=owner, contextable_type="User", contextable_id=str(owner))
            context["is_chat"] = True
        return context

    def _chat(self, stage: Stage) -> None:
        dice, at = self.dice, self.calendar.at(stage.progress)
        agent = dice.choices(self.cast.agents, self.cast.shares)[0]
        version, context = agent.version_at(stage.progress), self._context(stage, agent, at)
        thread = Thread(stage.tables, context)
        place = {"owner_id": context["owner_id"], "context_id": context["id"]}
        again: Json | None = None
        for number in range(min(1 + int(dice.expovariate(0.45)), 20) if context["is_chat"] else 1):
            if again is None:
                fillers = words.fillers(dice)
                question, answer = (t.format_map(fillers) for t in dice.choice(agent.exchanges))
            turn = Turn(stage, version, thread, at, fillers, in_chat=context["is_chat"], **place)
            run = turn.run
            if again:  # Another answer to the same question, on a new branch.
                context["leaf_id"] = run["leaf_id"] = run["question_id"] = again["question_id"]
                run["input_prompt"] = question
            else:
                turn.ask(question)
            turn.answer(answer)
            self._rate(run)
            at = turn.at
            context.update(trace_id=run["trace_id"], updated_at=at, read_at=at)
            if not number:
                context["title"] = title_from(f"{LABEL} {question}")
                if stage.room and run["in_chat"] and dice.random() < 0.1:
                    self._name(stage, turn, context, place)
            at += int(dice.uniform(8, 200) * SECOND)
            again = run if dice.random() < (0.5 if run["rating"] == -1 else 0.03) else None
            if not stage.room or at > self.calendar.end:
                break

    def _rate(self, run: Json) -> None:
        if run["status"] == "complete" and run["in_chat"] and (luck := self.dice.random()) < 0.12:
            run["rating"] = 1 if luck < 0.095 else -1
            run["comment"] = self.dice.choice(words.PRAISE if luck < 0.095 else words.COMPLAINTS)

    def _name(self, stage: Stage, first: Turn, context: Json, place: Json) -> None:
        version, thread = self.cast.titler.versions[0], Thread(stage.tables)
        turn = Turn(stage, version, thread, first.at, first.fillers, **place)
        turn.purpose = turn.run["purpose"] = "title"
        turn.ask(first.run["input_prompt"])
        title = " ".join(first.run["input_prompt"].split()[:6]).rstrip("?.,")
        turn.answer(title, plainly=True)
        context["title"] = f"{LABEL} {title}"


def fill(generations: int, seed: int) -> Iterator[int]:
    """Yield the number of generations in each batch, once it is committed."""
    filler = _Filler(generations, seed)
    while filler.room:
        yield database().write(filler.batch)

"""Gets one reply from a turn's models: shortening, retrying and falling back as that needs."""

import random
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import Any

from webapp.agentlib.attached import FileSender, files_of
from webapp.agentlib.base import ReasoningPolicy
from webapp.agentlib.environment import environment
from webapp.agentlib.events import Event
from webapp.agentlib.journal import Journal
from webapp.agentlib.metering import MeteredCall
from webapp.agentlib.provenance import Provenance
from webapp.agentlib.requests import clipped
from webapp.agentlib.shortening import Fitted, Shortener
from webapp.agentlib.stopping import Stopped
from webapp.agentlib.token_estimates import request_tokens
from webapp.providers.catalog import Model
from webapp.providers.errors import (
    ContextLengthError,
    ProviderError,
    RefusalError,
    StaleReasoningError,
)
from webapp.providers.exchange import Request

RETRIES = 2
LONGEST_WAIT_SECONDS = 120
_SHORTENINGS = 8


def _replays(model: Model, fitted: Fitted) -> bool:
    states = (getattr(message, "replay", None) or {} for message in fitted.messages)
    return any(state.get("origin") == model.dialect.origin for state in states)


class Asker:
    def __init__(
        self,
        journal: Journal,
        provenance: Provenance,
        policy: ReasoningPolicy,
        models: list[str],
        notice: Callable[[str, str], None],
    ) -> None:
        self._journal, self._provenance, self._policy = journal, provenance, policy
        self.models = models  # A model that has failed is not asked again in this turn.
        self.purpose = "reply"
        self._notice = notice
        self._shortener = Shortener(journal, self._new_call)
        self.files = FileSender(notice)
        self.latest: MeteredCall | None = None  # The last call that asked for a reply.

    def ask(self, request: Request) -> Generator[Event, None, MeteredCall]:
        while True:
            before = self.latest
            try:
                model = yield from self._ready(self.models[0])
                self._journal.update_run(model=model.name)
                return (yield from self._ask(model, request))
            except ProviderError as error:
                shown = self.latest and self.latest is not before and self.latest.shown
                if shown or isinstance(error, RefusalError) or len(self.models) == 1:
                    raise
                failed = self.models.pop(0)
                reason = f"{failed} failed ({error.summary.lower()})"
                self._notice(failed, f"{reason}, so {self.models[0]} was asked instead.")

    def _new_call(self, model: Model, request: Request, **options: Any) -> MeteredCall:
        if self.purpose != "reply":  # A summary that a replay needs is a cost of the replay.
            options["purpose"] = self.purpose
        options["notice"] = self._notice
        return MeteredCall(self._journal, self._provenance, model, request, self._policy, **options)

    def _ready(self, name: str) -> Generator[Event, None, Model]:
        if (model := environment.catalog.find(name)) is None:
            yield from self._journal.commit()  # The embedded model may be minutes away.
        while model is None:
            if self._journal.stop.is_set():
                raise Stopped
            model = environment.catalog.find(name, wait=0.25)
        return model

    def _ask(self, model: Model, request: Request) -> Generator[Event, None, MeteredCall]:
        retries = shortenings = 0
        afresh = False
        refused: tuple[Fitted, ContextLengthError] | None = None
        plain, has_files = request, any(map(files_of, request.messages))
        while True:
            if has_files:
                window = self._shortener.window(model)
                request = self.files.add_to(plain, model, window, request_tokens(plain))
            fitted = yield from self._shortener.fit(model, request)
            if self._journal.stop.is_set():
                raise Stopped
            if refused and refused[0] == fitted:  # Nothing more could go, at this size.
                error: ProviderError | None = refused[1]
            else:
                if text := fitted.notice():
                    self._notice("shortened", text)
                sending = replace(request, messages=fitted.messages)
                self.latest = self._new_call(model, sending, clip=fitted.clip, previous=self.latest)
                self.latest.files = self.files.allowance
                yield from self.latest.run()
                error = self.latest.completion.error
            assert self.latest is not None
            if self.latest.stopped:
                raise Stopped
            if error is None:
                self.files.note_success(model)
                return self.latest
            if self.latest.shown:  # Asking again would show the same words twice.
                raise error
            if isinstance(error, ContextLengthError):
                if (shortenings := shortenings + 1) > _SHORTENINGS:
                    self._shortener.forget(model)
                    raise error
                sent = replace(request, messages=clipped(fitted.messages, fitted.clip))
                self._shortener.learn(model, sent, error)
                refused = fitted, error
            elif isinstance(error, StaleReasoningError) and not afresh and _replays(model, fitted):
                # Otherwise every later turn of this chat would fail in the same way.
                model, afresh, refused = model.afresh(), True, None
            elif self.files.do_with_fewer_images(model, error):
                refused = None
            else:
                refused = None
                yield from self._wait_to_retry(error, retries)
                retries += 1

    def _wait_to_retry(self, error: ProviderError, retries: int) -> Iterator[Event]:
        wait = error.retry_after
        if wait is None or not wait >= 0:
            wait = 0.5 * 2**retries * random.uniform(0.75, 1)
        if not error.retryable or retries >= RETRIES or wait > LONGEST_WAIT_SECONDS:
            raise error
        if wait >= 3:
            self._notice("retry", f"{error.summary}, so this reply waited {wait:.0f} seconds.")
        yield from self._journal.commit()
        if self._journal.stop.wait(wait):
            raise Stopped

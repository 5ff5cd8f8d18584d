"""All that a turn needs to know before it starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from webapp.providers.catalog import qualified
from webapp.providers.exchange import Json, Options
from webapp.storage import ContextBase


@dataclass(slots=True)
class Plan:
    message: str | None
    history: Sequence[Json]
    instructions: str
    template: str  # The instructions before they were filled in.
    tools: Sequence[Json]
    models: Sequence[str]  # The first choice, then the fallbacks.
    options: Options
    output: type[BaseModel] | None = None
    trace_id: str | None = None
    action: str = ""
    params: Json = field(default_factory=dict)
    files: list[Json] | None = None  # Labels of attachments that go with the message.
    # Set when nobody can be asked. A call that needs approval is then denied with these words.
    no_approval: str | None = None
    # For work about a chat that is no turn of it, such as naming it.
    purpose: str = "reply"
    chat_id: int | None = None
    # Set for a run that waits for approvals, which this turn goes on with.
    resumes: int | None = None
    decisions: Mapping[int, bool] = field(default_factory=dict)
    steps_taken: int = 0
    transcript: ContextBase | None = None

    def choose_model(self, name: str) -> None:
        """Ask this model in place of the first choice. The fallbacks stay."""
        self.models = list(dict.fromkeys([qualified(name), *self.models[1:]]))

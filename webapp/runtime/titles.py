"""Names a chat after its first reply. A short first message is its own title, and costs nothing."""

import json
import logging

from webapp.agentlib import ApplicationAgent, Prompt, ProviderError, TurnError, action
from webapp.agentlib.environment import environment
from webapp.storage import AgentContext, AgentRun, User
from webapp.storage.contexts import title_from
from webapp.storage.database import database

log = logging.getLogger(__name__)


class TitleAgent(ApplicationAgent):
    user: User

    instructions = (
        "Write a title of two to six words for a chat that begins with the quoted message, in "
        "the message's language. Answer with the title alone."
    )
    max_tokens = 1000  # A reasoning model spends most of these before it writes.

    @action
    def title(self, message: str, model: str) -> Prompt:
        return self.prompt(json.dumps(message[:2000], ensure_ascii=False), model=model)


def wants_title(chat: AgentContext) -> bool:
    """For the chat as it was before its turn."""
    return environment.settings.titles and not chat.message_count and chat.title.endswith("…")


def write_title(chat: AgentContext, run_id: int, user: User) -> bool:
    """Return whether the title changed. One that the person has set is left alone."""
    run = AgentRun.find(run_id)
    # The embedded model answers one request at a time, so a title would hold up the next reply.
    if not run or run.status != "complete" or not run.model or run.model.startswith("local/"):
        return False
    prompt = TitleAgent(user=user).title(run.input_prompt or chat.title, run.model)
    prompt.plan.purpose, prompt.plan.chat_id, prompt.plan.params = "title", chat.id, {}
    try:
        written = prompt.generate().text.strip()
    except (ProviderError, TurnError) as error:
        log.warning("Chat %s keeps its first words as its title: %s", chat.id, error)
        return False
    title = title_from(written.partition("\n")[0].strip("\"'“”*#. "))
    rename = AgentContext.__table__.update().filter_by(id=chat.id, title=chat.title)
    return bool(
        title
        and database().write(lambda c: c.execute(rename, {"title": title}).rowcount, [chat.id])
    )

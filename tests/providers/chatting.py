"""Real turns, over HTTP, with any provider's preset."""

import os

from webapp.agentlib import ChatAgent, configure, tool
from webapp.storage import LedgerEntry

KEY = "sk-secret-0123456789abcdef"


class Forecaster(ChatAgent):
    ran = []

    @tool
    def weather(self, city: str = "") -> str:
        """Look up the weather."""
        self.ran.append(city)
        return "Sunny"


def use(model, url, api=None, key=KEY):
    """Start again with these settings, as after a restart. The database stays."""
    provider = model.partition("/")[0].upper()
    os.environ["GLASSDESK_MODEL"] = model
    os.environ[f"{provider}_BASE_URL"] = url
    os.environ[f"{provider}_API_KEY"] = key
    os.environ[f"GLASSDESK_{provider}_API"] = api or ""
    Forecaster.ran.clear()
    configure()


def ledger():
    return LedgerEntry.select().order_by(LedgerEntry.id).all()

"""What the pages call things that are stored under a code."""

from webapp.reports.dashboard.filters import NONE
from webapp.web.dashboard.page import bp

_NOTHING = {"user": "No owner", "tool": "No tool", "cause": "Other"}
_CAUSES = {
    "agent": "The agent's code raised",
    "budget": "A budget ran out",
    "context_length": "Too long for the model",
    "crash": "The server stopped",
    "key": "The API key was refused",
    "quota": "Out of quota",
    "rate": "Rate limited",
    "refusal": "The model refused",
    "request": "The request was rejected",
    "setup": "The provider is not set up",
    "unavailable": "The provider was unavailable",
}


@bp.app_template_global()
def name_of(kind: str, key: str | None) -> str:
    if key is None or key == NONE:
        return _NOTHING.get(kind, NONE)
    return _CAUSES.get(key, key.replace("_", " ").capitalize()) if kind == "cause" else key

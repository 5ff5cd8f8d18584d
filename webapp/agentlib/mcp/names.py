"""The name under which a model sees a server's tool."""

import re
from collections.abc import Callable

from webapp.agentlib.tool_schemas import TOOL_NAME
from webapp.providers.text import checksum

# It starts with a letter, as Gemini requires, and the first `__` of a name is where it ends.
_PLAIN_SERVER = re.compile(r"[A-Za-z](_?[A-Za-z0-9-])*")
_DIGEST_AT_END = re.compile(r"_[0-9a-f]{8}$")
_UNFIT = re.compile(r"[^A-Za-z0-9_-]")


def offered_name(server: str, tool: str, is_taken: Callable[[str], bool]) -> str:
    """`server__tool`, or what fits of that and a digest.

    It depends on no other server or tool, so it is the same whichever of them are there.
    """
    name = f"{server}__{tool}"
    fits = _PLAIN_SERVER.fullmatch(server) and TOOL_NAME.fullmatch(name)
    if fits and not _DIGEST_AT_END.search(name) and not is_taken(name):
        return name
    readable = _UNFIT.sub("_", f"{server[:24]}__{tool}")
    if not readable[0].isalpha():
        readable = f"mcp_{readable}"
    return f"{readable[:55]}_{checksum([server, tool])[:8]}"

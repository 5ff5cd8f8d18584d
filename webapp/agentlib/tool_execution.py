"""Runs one tool on a thread of its own, and turns whatever happens into a result for the model."""

import asyncio
import inspect
import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

from webapp.agentlib.base import AgentBase
from webapp.agentlib.cache import tool_cache
from webapp.agentlib.json_values import jsonable
from webapp.agentlib.running import RunningCall, running_call
from webapp.agentlib.tool_schemas import Tool
from webapp.providers.exchange import Json
from webapp.providers.text import checksum, clean, dump_json
from webapp.scheduling import keep_to_core

log = logging.getLogger(__name__)
MAX_RESULT_CHARACTERS = 20_000_000


class Outcome(NamedTuple):
    status: str  # `done`, `error`, `denied` or `cancelled`.
    result: Any
    text: str
    cached: bool = False


def failure(message: str, status: str = "error") -> Outcome:
    result = {"error": clean(message)}
    return Outcome(status, result, dump_json(result).decode())


def execute(agent: AgentBase, tool: Tool, arguments: Json, call: RunningCall) -> Outcome:
    keep_to_core(False)
    running_call.set(call)
    try:
        return _outcome(_through_cache(agent, tool, arguments, call), call)
    except BaseException as error:  # Even `sys.exit()` must answer the call.
        log.warning("Tool %s of %s raised", tool.name, type(agent).__name__, exc_info=True)
        return failure(f"{type(error).__name__}: {error}")
    finally:
        call.end_session(commit=False)


def _through_cache(agent: AgentBase, tool: Tool, arguments: Json, call: RunningCall) -> Any:
    def compute() -> Any:
        result = tool.run(agent, arguments)
        if inspect.iscoroutine(result):
            result = asyncio.run(result)
        call.end_session(commit=not call.stop.is_set())
        return list(result) if isinstance(result, Iterator) else result

    if (rule := tool.marks.cache) is None:
        return compute()
    if rule.shared:
        return tool_cache.fetch(compute, tool=tool.name, args=arguments, ttl=rule.ttl, scope=None)
    if "user" not in (parties := agent.parties()):
        return compute()
    name = f"{tool.origin}.{tool.name}"
    return tool_cache.fetch(
        compute, tool=name, args=arguments, ttl=rule.ttl, scope=checksum(parties)
    )


def _outcome(returned: Any, call: RunningCall) -> Outcome:
    cached = returned is not None and returned is call.replayed
    result = jsonable(returned)
    text = result if isinstance(result, str) else dump_json(result).decode()
    if len(text) > MAX_RESULT_CHARACTERS:
        return failure(
            f"The result has {len(text):,} characters, and the limit is {MAX_RESULT_CHARACTERS:,}."
        )
    failed = isinstance(result, dict) and result.get("error")
    return Outcome("error" if failed else "done", result, text, cached)

"""A server's tool as one of the agent's own."""

import concurrent.futures
import functools
import hmac
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from webapp.agentlib.base import AgentBase
from webapp.agentlib.cache import tool_cache
from webapp.agentlib.environment import environment
from webapp.agentlib.mcp.endpoint import Endpoint, ServerError
from webapp.agentlib.mcp.pool import pool
from webapp.agentlib.mcp.results import progress_line, readable
from webapp.agentlib.mcp.rules import Rules
from webapp.agentlib.running import running_call
from webapp.agentlib.tool_marks import CacheRule, Marks
from webapp.agentlib.tool_schemas import ArgumentError, Tool, normalized, schema_check
from webapp.providers.exchange import Json
from webapp.providers.text import clean_all, dump_json


@dataclass(frozen=True, repr=False)
class RemoteTool:
    server: str
    endpoint: Endpoint
    listed: Json  # As the server describes it.
    rules: Rules

    def offered_as(self, name: str, *, approval: bool, cache: CacheRule | None) -> Tool:
        listed, hide = self.listed, self.endpoint.credentials.hide_in_data
        title = listed.get("title") or listed.get("annotations", {}).get("title")
        parameters = {"properties": {}, **listed["inputSchema"]}
        # OpenAI refuses an object without `properties`, and `$schema` is of no use to a model.
        shown = {key: value for key, value in parameters.items() if key != "$schema"}
        summary = hide(listed.get("description") or title or "")
        schema = normalized(clean_all({"name": name, "description": summary, "parameters": shown}))
        marks = Marks(
            approval=approval,
            timeout=self.rules.timeout,
            described=True,
            description=f"Running {title or listed['name'].replace('_', ' ')} on {self.server}...",
            cache=None if cache and cache.shared else cache,
        )
        origin = _fingerprint(self.endpoint) if cache else ""
        run = self._run
        if cache and cache.shared:
            # A shared `@cached` key is the tool's name alone, which would mix up credentials.
            run = functools.partial(self._run_shared, f"{origin}.{listed['name']}", cache.ttl)
        return Tool(schema, run, _argument_check(parameters), marks, f"{origin}.{listed['name']}")

    def _run_shared(self, key: str, ttl: float | None, agent: AgentBase, arguments: Json) -> Any:
        compute = functools.partial(self._run, agent, arguments)
        return tool_cache.fetch(compute, tool=key, args=arguments, ttl=ttl, scope=None)

    def _run(self, agent: AgentBase, arguments: Json) -> Any:
        call, credentials = running_call.get(), self.endpoint.credentials

        def on_progress(done: float, total: float | None, message: str | None) -> None:
            if call:
                call.report(credentials.hide_in_data(progress_line(done, total, message)), False)

        server = pool.server(self.endpoint)
        if call and call.stop.is_set():
            return {"error": "The call was cancelled."}
        answer = server.call(
            self.listed["name"],
            arguments,
            on_progress,
            patience=self.rules.connect_timeout,
            idle_timeout=self.rules.idle_timeout,
        )
        try:
            with call.stop.calling(answer.cancel) if call else nullcontext():
                result = answer.result()
        except concurrent.futures.CancelledError:
            return {"error": "The call was cancelled."}
        except ServerError as error:
            return {"error": f"The MCP server {self.server} failed: {error}."}
        fields = result.model_dump(by_alias=True, exclude_none=True)
        return readable(fields, credentials.hide_in_data)


def _argument_check(parameters: Json) -> Callable[[Json], Json]:
    check = schema_check(parameters)

    def checked(arguments: Json) -> Json:
        try:
            # Defaults are the server's to fill in, and some of them fail its own schema.
            return {name: value for name, value in check(arguments).items() if name in arguments}
        except ArgumentError:
            raise
        except Exception:  # A schema that Python cannot apply, such as one with `\p{L}` in it.
            return arguments

    return checked


@functools.lru_cache(maxsize=1024)
def _keyed_digest(endpoint: Endpoint, _data_directory: object) -> str:
    e = endpoint
    identity = dump_json([e.url, e.headers, e.command, e.args, e.env, e.cwd])
    return hmac.new(environment.settings.secret_key().encode(), identity, "sha256").hexdigest()


def _fingerprint(endpoint: Endpoint) -> str:
    """Tells credentials apart in cache keys. Without the app's secret, no guess can be checked."""
    return _keyed_digest(endpoint, environment.settings.data)

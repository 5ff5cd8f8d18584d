"""`/v1/models` and `/v1/chat/completions`."""

import hashlib
import logging
import re
import time
from dataclasses import replace
from datetime import timedelta
from typing import Any

from flask import Response, g, request
from pydantic import BaseModel

from webapp.agentlib import ChatAgent, Prompt
from webapp.agentlib.chat import Chat
from webapp.agentlib.plan import Plan
from webapp.providers.exchange import Json
from webapp.providers.text import clean
from webapp.storage import AgentContext, AgentRun, Span, User
from webapp.storage.columns import now
from webapp.storage.runs import new_trace_id
from webapp.web.api.answering import Answer
from webapp.web.api.conversation import Conversation
from webapp.web.api.errors import (
    FAILED_DEPENDENCY,
    ApiError,
    json_response,
    turn_failure,
    unsupported,
)
from webapp.web.api.gate import bp, keyed
from webapp.web.api.output import output_model
from webapp.web.api.parameters import ChatRequest, read_request
from webapp.web.api.replies import Reply
from webapp.web.extensions import runtime

log = logging.getLogger(__name__)
_STARTED = int(time.time())
_TRACEPARENT = re.compile(
    r"(?!ff)(?P<version>[0-9a-f]{2})-(?!0{32})(?P<trace>[0-9a-f]{32})"
    r"-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(?P<more>-.*)?"
)
_RETRIES_COME_WITHIN = timedelta(hours=1)
_ONLY_FILES = "See what is attached."  # For an action, which needs a message that is not blank.
NO_APPROVAL = (
    "This tool needs a person's approval, which cannot be asked for over the API, so it did not "
    "run. It can be used in a chat in the browser."
)


def _agents(user: User) -> dict[str, type[ChatAgent]]:
    return runtime().registry.available_to(user)


def _agent(user: User, slug: str) -> type[ChatAgent]:
    if (agent := (agents := _agents(user)).get(slug)) is None:
        message = (
            f"There is no agent {slug[:100]!r}. As the model, give one of: {', '.join(agents)}."
        )
        raise ApiError(message, 404, "model_not_found", param="model")
    return agent


def _as_model(agent: type[ChatAgent]) -> Json:
    fields = {"id": agent.slug, "object": "model", "created": _STARTED, "owned_by": "glassdesk"}
    return fields | {"name": agent.title, "description": agent.description}


@bp.get("/models")
@keyed
def models(user: User) -> Response:
    return json_response({"object": "list", "data": list(map(_as_model, _agents(user).values()))})


@bp.get("/models/<slug>")
@keyed
def model(user: User, slug: str) -> Response:
    return json_response(_as_model(_agent(user, slug)))


@bp.post("/chat/completions")
@keyed
def complete(user: User) -> Response:
    if not runtime().workers.accepting:
        raise ApiError("The server is shutting down. Retry soon.", 503, "shutting_down")
    body = request.get_data(cache=False)
    asked, digest = read_request(body), hashlib.sha256(body).hexdigest()
    agent, output = _agent(user, asked.model), output_model(asked.response_format)
    if request.headers.get("X-Stainless-Retry-Count", 0, type=int):
        _refuse_to_repeat_tools(user, digest)
    conversation = Conversation(asked.messages)
    context, files = conversation.store(agent, user, request.script_root)
    try:
        prompt = _prompt(agent, user, context, conversation.question)
        _honour(prompt.plan, asked, output)
    except ApiError:
        context.delete()
        raise
    plan, (trace_id, traceparent) = prompt.plan, _trace()
    plan.trace_id, plan.files, plan.no_approval = trace_id, files or None, NO_APPROVAL
    plan.params = asked.model_dump(
        include={"user", "safety_identifier", "metadata"}, exclude_none=True
    )
    plan.params |= {"api_key": g.api_key.name, "request_digest": digest, **traceparent}

    client = request.environ.get("gunicorn.socket") or request.environ.get("werkzeug.socket")
    reply = Reply(Answer(prompt, client), agent.slug, context.id, trace_id)
    with_usage = bool(asked.stream_options and asked.stream_options.include_usage)
    response = reply.streamed(with_usage=with_usage) if asked.stream else reply.whole()
    response.headers["X-Request-Id"] = trace_id
    return response


def _trace() -> tuple[str, Json]:
    """As W3C Trace Context asks, a header that is malformed starts a new trace."""
    found = _TRACEPARENT.fullmatch(request.headers.get("traceparent", "").strip())
    if found is None or (found["version"] == "00" and found["more"]):
        return new_trace_id(), {}
    return found["trace"], {"traceparent": found[0][:55]}


def _refuse_to_repeat_tools(user: User, digest: str) -> None:
    """A client that timed out or lost its connection retries, having seen no status at all."""
    first = (
        AgentRun.select()
        .where(
            AgentRun.created_at > now() - _RETRIES_COME_WITHIN,
            AgentRun.input_params["request_digest"].as_string() == digest,
            owner_id=user.id,
        )
        .order_by(AgentRun.created_at.desc())
        .first()
    )
    unanswered = first and first.status in ("running", "cancelled", "interrupted")
    if first and unanswered and Span.select().where(run_id=first.id, kind="tool").first():
        message = (
            f"The first attempt at this request ran a tool (trace {first.trace_id}), so its "
            "automatic retry was not run. Stream the reply, or give the client a longer timeout."
        )
        raise ApiError(message, FAILED_DEPENDENCY, "tool_already_ran")


def _prompt(kind: type[ChatAgent], user: User, context: AgentContext, text: str) -> Prompt[Any]:
    try:
        agent = kind(user=user, chat_id=context.id)
        assert isinstance(agent.conversation, Chat)
        agent.conversation.keep_to(context)
        prompt = agent.answer(text or _ONLY_FILES)
    except (Exception, SystemExit) as error:
        log.error("%s could not take an API request", kind.__name__, exc_info=error)
        raise turn_failure(error, tool_ran=False) from None
    if not text and prompt.plan.message == _ONLY_FILES:
        prompt.plan.message = ""
    return prompt


def _honour(plan: Plan, asked: ChatRequest, output: type[BaseModel] | None) -> None:
    """A request can lower the agent's cap and add to its stops, but not lift either."""
    own = plan.options
    changes = asked.model_dump(include={"temperature", "top_p"}, exclude_none=True)
    caps = (own.max_tokens, asked.max_tokens, asked.max_completion_tokens)
    changes["max_tokens"] = min(filter(None, caps), default=None)
    stops = [asked.stop] if isinstance(asked.stop, str) else asked.stop or []
    changes["stop"] = list(filter(None, [*(own.stop or ()), *map(clean, stops)])) or None
    if asked.tool_choice == "none":
        changes["tool_choice"] = "none"
    if output:
        if plan.output:
            raise unsupported("response_format", "this agent has an output schema of its own")
        plan.output, changes["output_schema"] = output, output.model_json_schema()
    plan.options = replace(own, **changes)

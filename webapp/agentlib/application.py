"""The bare agent: actions that return prompts."""

import functools
import inspect
from annotationlib import Format
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast, overload

from pydantic import BaseModel

from webapp.agentlib.base import AgentBase, field_values
from webapp.agentlib.environment import environment
from webapp.agentlib.errors import DeclarationError
from webapp.agentlib.instructions import Template
from webapp.agentlib.json_values import jsonable
from webapp.agentlib.pausing import resumed_plan
from webapp.agentlib.plan import Plan
from webapp.agentlib.prompt import Prompt
from webapp.agentlib.tool_schemas import normalized
from webapp.providers.catalog import qualified
from webapp.providers.exchange import Json, Options
from webapp.providers.text import clean
from webapp.storage.messages import StoredMessage

MAX_TRACE_ID = 200


def action[A: Callable[..., Prompt[Any]]](method: A) -> A:
    """Mark a method that returns a prompt. Each action keeps its own thread."""
    signature = inspect.signature(method, annotation_format=Format.FORWARDREF)

    @functools.wraps(method)
    def run(agent: AgentBase, /, *args: Any, **kwargs: Any) -> Prompt[Any]:
        agent._action = method.__name__
        prompt = method(agent, *args, **kwargs)
        if not isinstance(prompt, Prompt):
            raise DeclarationError(
                f"{method.__qualname__} must end with `return self.prompt(...)`."
            )
        _, *given = signature.bind(agent, *args, **kwargs).arguments.items()
        # The message is stored as the run's input already.
        params = {name: jsonable(value) for name, value in given}
        prompt.plan.params = {n: v for n, v in params.items() if v != prompt.plan.message}
        return prompt

    vars(run)["__action__"] = True
    return cast("A", run)


class ApplicationAgent(AgentBase):
    @overload
    def prompt(
        self,
        message: str | None = None,
        *,
        history: Sequence[Json] = (),
        tools: Sequence[Mapping[str, Any]] = (),
        instructions: str | None = None,
        model: str | None = None,
        tool_choice: str | None = None,
        output: None = None,
        trace_id: str | None = None,
    ) -> Prompt[str]: ...
    @overload
    def prompt[M: BaseModel](
        self,
        message: str | None = None,
        *,
        history: Sequence[Json] = (),
        tools: Sequence[Mapping[str, Any]] = (),
        instructions: str | None = None,
        model: str | None = None,
        tool_choice: str | None = None,
        output: type[M],
        trace_id: str | None = None,
    ) -> Prompt[M]: ...
    def prompt(
        self,
        message: str | None = None,
        *,
        history: Sequence[Json] = (),
        tools: Sequence[Mapping[str, Any]] = (),
        instructions: str | None = None,
        model: str | None = None,
        tool_choice: str | None = None,
        output: type[BaseModel] | None = None,
        trace_id: str | None = None,
    ) -> Prompt[Any]:
        """`tool_choice` is auto, required, none or a tool's name, and binds the first step only."""
        if not all(isinstance(m, dict) and "role" in m for m in history):
            raise TypeError(
                'A history is a list of dicts such as {"role": "user", "content": "Hi"}.'
            )
        if message is None and history and _is_new_question(history[-1]):
            history, message = history[:-1], history[-1]["content"]
        if not isinstance(message, str | None):
            raise TypeError(
                f"A message is a string, not {type(message).__name__}. A list goes in history=."
            )
        if output is not None and not (isinstance(output, type) and issubclass(output, BaseModel)):
            raise TypeError(f"output= takes a pydantic model's class, not {output!r}.")
        message = None if message is None else clean(message)
        if not (message.strip() if message is not None else history):
            raise ValueError("A prompt needs a message that is not blank, or a history.")
        if trace_id is not None and not (
            0 < len(trace_id) <= MAX_TRACE_ID and trace_id.isprintable()
        ):
            raise ValueError(f"A trace id is 1 to {MAX_TRACE_ID} printable characters.")
        source = self.instructions if instructions is None else instructions
        fields = field_values(self)
        first = model or self.model or environment.catalog.default_name()
        policy = self.reasoning_policy()
        plan = Plan(
            message=message,
            history=history,
            instructions=clean(source.render(fields) if isinstance(source, Template) else source),
            template=str(source),
            tools=self._offer(tools, tool_choice),
            models=list(dict.fromkeys(map(qualified, [first, *self.fallback_models]))),
            options=Options(
                temperature=self.temperature,
                top_p=self.top_p,
                max_tokens=self.max_tokens,
                stop=list(self.stop_sequences) or None,
                tool_choice=tool_choice,
                output_schema=_schema_of(output) if output else None,
                think=policy.think,
                thinking_budget=policy.budget_tokens,
            ),
            output=output,
            trace_id=trace_id,
            action=self.current_action,
        )
        return Prompt(self, plan)

    def _offer(self, tools: Sequence[Mapping[str, Any]], choice: str | None) -> list[Json]:
        schemas = [normalized(schema) for schema in tools]
        names = [self.find_tool(s).name for s in schemas if s["type"] == "function"]
        if twice := next((name for name, count in Counter(names).items() if count > 1), None):
            raise DeclarationError(f"The tool {twice!r} is offered twice. Rename or remove one.")
        if choice not in (None, "auto", "none", *(["required"] if schemas else []), *names):
            raise ValueError(
                f"tool_choice is {choice!r}. Use auto, none, or with tools, required or one of "
                f"their names: {', '.join(names) or 'none were given'}."
            )
        return schemas

    @overload
    def resume(self, run_id: int, decisions: Mapping[int, bool]) -> Prompt[Any]: ...
    @overload
    def resume[M: BaseModel](
        self, run_id: int, decisions: Mapping[int, bool], *, output: type[M]
    ) -> Prompt[M]: ...
    def resume(
        self, run_id: int, decisions: Mapping[int, bool], *, output: type[BaseModel] | None = None
    ) -> Prompt[Any]:
        """Go on with a run that waits. `decisions` maps approval ids to allow or deny."""
        if not all(isinstance(allowed, bool) for allowed in decisions.values()):
            raise TypeError("A decision is True to allow or False to deny.")
        plan = resumed_plan(self, run_id, output)
        plan.decisions = decisions
        return Prompt(self, plan)


def _is_new_question(message: Json) -> bool:
    is_text = message["role"] == "user" and isinstance(message.get("content"), str)
    return is_text and not isinstance(message, StoredMessage)


@functools.lru_cache(maxsize=256)
def _schema_of(output: type[BaseModel]) -> Json:
    return output.model_json_schema()

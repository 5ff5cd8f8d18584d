"""How each provider differs, as data."""

import re
from dataclasses import dataclass, replace
from typing import Literal

Api = Literal["chat", "responses"]

# Patterns for the start of a model's name.
_ANY, _NONE = "", "(?!)"
_OPENAI_THINKERS = r"(?!(ft:)?gpt-[34]|chatgpt|.*-chat\b)"


@dataclass(frozen=True, slots=True)
class Preset:
    name: str
    base_url: str | None = None
    default_model: str | None = None
    price_list: str | None = None  # The provider's id in genai-prices.
    path: str = "/v1"  # For a base URL that names only a host.
    needs_key: bool = True
    api: Api = "chat"
    output_cap: str = "max_tokens"
    call_id: re.Pattern[str] = re.compile(r"[A-Za-z0-9_-]{1,40}")
    # How a request asks for thinking, and which models may be asked. The others would refuse.
    thinking: Literal["effort", "high", "openrouter", "budget", "switch", "template"] = "effort"
    thinkers: str = _ANY
    # The models that Responses may ask for encrypted reasoning.
    encrypters: str = _NONE
    # Message fields in which it takes back the reasoning that it sent.
    echoes: tuple[str, ...] = ("reasoning_content",)
    # Refuses an assistant message that lacks `reasoning_content`, even another provider's.
    requires_reasoning: bool = False
    # Refuses a tool call that lacks a signature.
    requires_signature: bool = False
    # Wants one system message, then the user and the assistant in turn, the user first and last.
    alternates: bool = False
    # Passes requests on to other vendors, who cannot read each other's reasoning.
    routes: bool = False
    # When it can hold a reply to a schema. Otherwise the instructions ask for the schema.
    json_schema: Literal["always", "without tools", "never"] = "without tools"
    # The values of `tool_choice` that it obeys. It ignores the others without a word.
    tool_choices: Literal["all", "required", "auto"] = "all"
    context_window: int | None = None


PRESETS = {
    preset.name: preset
    for preset in (
        Preset(
            "openai",
            "https://api.openai.com/v1",
            "gpt-5.4-mini",
            "openai",
            path="",
            api="responses",
            output_cap="max_completion_tokens",
            thinkers=_OPENAI_THINKERS,
            encrypters=_OPENAI_THINKERS,
            json_schema="always",
        ),
        Preset(
            "azure",
            price_list="azure",
            path="/openai/v1",
            api="responses",
            output_cap="max_completion_tokens",
            thinkers=_OPENAI_THINKERS,
            # A deployment can have any name, so only a telling one counts.
            encrypters=r"(gpt-[5-9]|o\d|codex)(?!.*-chat\b)",
            json_schema="always",
        ),
        Preset(
            "anthropic",
            "https://api.anthropic.com/v1",
            "claude-sonnet-4-6",
            "anthropic",
            thinking="budget",
            thinkers=r"claude-(3-7|[a-z]+-4(?!-[7-9]\b))",  # Later ones take no budget.
            alternates=True,
            json_schema="never",
        ),
        Preset(
            "gemini",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "gemini-3.5-flash",
            "google",
            path="/v1beta/openai",
            thinkers=r"(models/)?gemini-(?!1\.|2\.0)",
            requires_signature=True,
            alternates=True,
        ),
        Preset(
            "openrouter",
            "https://openrouter.ai/api/v1",
            "openai/gpt-5.4-mini",
            "openrouter",
            path="/api/v1",
            thinking="openrouter",
            encrypters=_ANY,
            routes=True,
        ),
        Preset(
            "groq",
            "https://api.groq.com/openai/v1",
            "openai/gpt-oss-120b",
            "groq",
            path="/openai/v1",
            thinkers="openai/gpt-oss",
            echoes=(),
            json_schema="never",  # Most of its models refuse one.
        ),
        Preset(
            "deepseek",
            "https://api.deepseek.com",
            "deepseek-v4-flash",
            "deepseek",
            path="",
            thinking="switch",
            requires_reasoning=True,
            json_schema="never",
        ),
        Preset(
            "mistral",
            "https://api.mistral.ai/v1",
            "mistral-small-latest",
            "mistral",
            call_id=re.compile(r"[A-Za-z0-9]{9}"),
            thinking="high",
            thinkers=r"mistral-(small|medium)(-latest|-3|-2[6-9]|$)",
            echoes=(),
            alternates=True,
        ),
        # Ollama drops old messages without a word, so assume its smallest default window.
        Preset(
            "ollama",
            "http://127.0.0.1:11434/v1",
            needs_key=False,
            thinkers="gpt-oss",  # Any other model that can think does so unasked.
            echoes=("reasoning",),
            tool_choices="auto",
            context_window=4096,
        ),
        Preset(
            "llamacpp",
            "http://127.0.0.1:8080/v1",
            needs_key=False,
            thinking="template",
            alternates=True,
            tool_choices="required",
        ),
        Preset(
            "vllm",
            needs_key=False,
            thinking="template",
            echoes=("reasoning_content", "reasoning"),
            alternates=True,
        ),
    )
}
LOCAL = replace(PRESETS["llamacpp"], name="local", base_url=None)


@dataclass(frozen=True, slots=True)
class Dialect:
    """All that decides how a request is written. A stored request is rebuilt from this."""

    preset: Preset
    api: Api
    model: str
    origin: str  # Reasoning state goes back only to a dialect with the same origin.

    @property
    def can_think(self) -> bool:
        return re.match(self.preset.thinkers, self.model) is not None

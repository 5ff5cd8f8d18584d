"""How each provider differs, as data."""

import re
from dataclasses import dataclass
from typing import Literal

Api = Literal["chat", "responses"]


@dataclass(frozen=True, slots=True)
class Preset:
    name: str
    base_url: str | None = None
    default_model: str | None = None
    price_list: str | None = None  # The provider's id in genai-prices.
    needs_key: bool = True
    api: Api = "chat"
    output_cap: str = "max_tokens"
    call_id: re.Pattern[str] = re.compile(r"[A-Za-z0-9_-]{1,40}")
    # How a request asks for thinking.
    thinking: Literal["effort", "openrouter", "budget", "switch", "template", None] = "effort"
    # Message fields in which it takes back the reasoning that it sent.
    echoes: tuple[str, ...] = ("reasoning_content",)
    # Refuses an assistant message that lacks `reasoning_content`, even another provider's.
    requires_reasoning: bool = False
    # Refuses a tool call that lacks a signature.
    requires_signature: bool = False
    # Refuses a user message that does not follow an assistant's.
    alternates: bool = False
    # Passes requests on to other vendors, who cannot read each other's reasoning.
    routes: bool = False
    json_schema: bool = True
    context_window: int | None = None


PRESETS = {
    preset.name: preset
    for preset in (
        Preset(
            "openai",
            "https://api.openai.com/v1",
            "gpt-5.4-mini",
            "openai",
            api="responses",
            output_cap="max_completion_tokens",
        ),
        Preset("azure", price_list="azure", api="responses", output_cap="max_completion_tokens"),
        Preset(
            "anthropic",
            "https://api.anthropic.com/v1",
            "claude-sonnet-4-6",
            "anthropic",
            thinking="budget",
            json_schema=False,
        ),
        Preset(
            "gemini",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "gemini-3.5-flash",
            "google",
            requires_signature=True,
        ),
        Preset(
            "openrouter",
            "https://openrouter.ai/api/v1",
            "openai/gpt-5.4-mini",
            "openrouter",
            thinking="openrouter",
            routes=True,
        ),
        Preset("groq", "https://api.groq.com/openai/v1", "openai/gpt-oss-120b", "groq", echoes=()),
        Preset(
            "deepseek",
            "https://api.deepseek.com",
            "deepseek-v4-flash",
            "deepseek",
            thinking="switch",
            requires_reasoning=True,
            json_schema=False,
        ),
        Preset(
            "mistral",
            "https://api.mistral.ai/v1",
            "mistral-small-latest",
            "mistral",
            call_id=re.compile(r"[A-Za-z0-9]{9}"),
            thinking=None,
            echoes=(),
            alternates=True,
        ),
        # Ollama drops old messages without a word, so assume its smallest default window.
        Preset(
            "ollama",
            "http://127.0.0.1:11434/v1",
            needs_key=False,
            echoes=("reasoning",),
            context_window=4096,
        ),
        Preset(
            "llamacpp",
            "http://127.0.0.1:8080/v1",
            needs_key=False,
            thinking="template",
            alternates=True,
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
LOCAL = Preset("local", needs_key=False, thinking="template", alternates=True)


@dataclass(frozen=True, slots=True)
class Dialect:
    """All that decides how a request is written. A stored request is rebuilt from this."""

    preset: Preset
    api: Api
    model: str
    origin: str  # Reasoning state goes back only to a dialect with the same origin.

"""A safetensors model's description, and whether it is one that we can convert."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from webapp.providers.embedded.status import EmbeddedModelError

INDEX = "model.safetensors.index.json"
SMALL_FILES = (
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    INDEX,
)


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: dict[str, Any]
    tokenizer: dict[str, Any]
    tokenizer_config: dict[str, Any]
    weights: list[str]

    def with_weights(self) -> Self:
        for name in self.weights:
            if not (self.folder / name).is_file():
                raise _missing(self.folder / name)
        return self

    @property
    def rope_theta(self) -> float:
        return float(_rope(self.config).get("rope_theta") or self.config.get("rope_theta", 10_000))

    @property
    def chat_template(self) -> str:
        if (file := self.folder / "chat_template.jinja").exists():
            return file.read_text(encoding="utf-8-sig")
        template = self.tokenizer_config.get("chat_template")
        return template if isinstance(template, str) else ""


def read(folder: Path, name: str = "") -> Checkpoint:
    """Refuse whatever differs from SmolLM2's design: converted regardless, it would babble."""
    name = name or folder.name
    config = _json(folder / "config.json")
    if (kind := config.get("model_type", "unnamed")) != "llama":
        raise _unsupported(name, f"the {kind} architecture")
    rope = _rope(config)
    if rope.get("rope_type", rope.get("type", "default")) != "default":
        raise _unsupported(name, "scaled position embeddings")
    if config.get("hidden_act", "silu") != "silu" or config.get("quantization_config"):
        raise _unsupported(name, "quantized weights or an unusual activation")
    tokenizer = _json(folder / "tokenizer.json")
    if not _splits_like_smollm(tokenizer):
        raise _unsupported(name, "another kind of tokenizer")

    weights = ["model.safetensors"]
    if (folder / INDEX).exists():
        weights = sorted(set(_json(folder / INDEX).get("weight_map", {}).values())) or weights
    settings = folder / "tokenizer_config.json"
    return Checkpoint(
        folder, config, tokenizer, _json(settings) if settings.exists() else {}, weights
    )


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    # transformers 5 moved the settings to rope_parameters.
    return config.get("rope_parameters") or config.get("rope_scaling") or {}


def _splits_like_smollm(tokenizer: dict[str, Any]) -> bool:
    steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    return (
        tokenizer.get("model", {}).get("type") == "BPE"
        and not tokenizer.get("normalizer")
        and [step.get("type") for step in steps] == ["Digits", "ByteLevel"]
        and bool(steps[0].get("individual_digits"))
        and not steps[1].get("add_prefix_space")
    )


def _json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise _missing(path) from None
    except ValueError as error:
        raise EmbeddedModelError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(value, dict):
        raise EmbeddedModelError(f"{path} should hold a JSON object.")
    return value


def _missing(path: Path) -> EmbeddedModelError:
    return EmbeddedModelError(f"The model in {path.parent} is incomplete: {path.name} is missing.")


def _unsupported(name: str, what: str) -> EmbeddedModelError:
    return EmbeddedModelError(
        f"{name} uses {what}, which Glassdesk cannot convert: it converts only models built like "
        "SmolLM2. Use a GGUF build of the model, as in local/OWNER/REPO:FILE.gguf."
    )

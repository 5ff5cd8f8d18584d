"""Where a model comes from: what follows `local/` in a model's name."""

import os.path
import re
from dataclasses import dataclass
from pathlib import Path

from webapp.providers.embedded.status import EmbeddedModelError


@dataclass(frozen=True)
class HubSource:
    repo: str
    file: str = ""

    @property
    def name(self) -> str:
        return self.repo

    def __str__(self) -> str:
        return f"{self.repo}:{self.file}" if self.file else self.repo


@dataclass(frozen=True)
class PathSource:
    path: Path

    @property
    def name(self) -> str:
        # Every user sees the name, so it leaves out the server's directories.
        return self.path.name.removesuffix(".gguf")

    def __str__(self) -> str:
        return str(self.path)


Source = HubSource | PathSource

DEFAULT = HubSource("ggml-org/Qwen3-1.7B-GGUF", "Qwen3-1.7B-Q4_K_M.gguf")
FALLBACK = HubSource("HuggingFaceTB/SmolLM2-1.7B-Instruct")

_HUB = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(.+))?", re.ASCII)


def is_default(spec: str) -> bool:
    return spec.strip().lower() == "default"


def parse(spec: str) -> Source:
    if is_default(spec):
        return DEFAULT
    spec = spec.strip()
    # os.path, because pathlib raises for an unknown ~user and for a name that is too long.
    if os.path.exists(path := os.path.expanduser(spec)):  # noqa: PTH110, PTH111
        # Links stay unresolved: in the hub's cache they lead to files named by their hash.
        return PathSource(Path(os.path.abspath(path)))  # noqa: PTH100
    named = _HUB.fullmatch(spec.removeprefix("https://huggingface.co/").rstrip("/"))
    if named and not named[1].endswith(".gguf"):
        return HubSource(named[1], named[2] or "")
    raise EmbeddedModelError(
        f"There is no file or folder at {spec!r}, and it is not a model's name on the hub. "
        "Use local/default, local/OWNER/REPO, local/OWNER/REPO:FILE.gguf or local/PATH. "
        "An absolute path has two slashes, as in local//srv/models/small.gguf."
    )

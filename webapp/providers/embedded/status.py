"""What the child process tells the app."""

import json
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, Self

Stage = Literal["idle", "downloading", "converting", "loading", "ready", "failed"]
# Takes the stage, the bytes done and the bytes in all.
Progress = Callable[[Stage, int, int], None]

LOG_NAME = "llama.log"


class EmbeddedModelError(Exception):
    """The model cannot run. The message gives the cause and what to do, in plain words."""


@dataclass(frozen=True)
class Status:
    stage: Stage
    model: str
    done_bytes: int = 0
    total_bytes: int = 0  # 0 when unknown.
    note: str = ""


@dataclass(frozen=True)
class Server:
    base_url: str
    api_key: str = field(repr=False)
    model: str
    context_window: int


@dataclass(frozen=True)
class Report:
    """One line from the child. It has a server once the stage is `ready`."""

    status: Status
    server: Server | None = None

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, line: str) -> Self:
        fields = json.loads(line)
        return cls(Status(**fields["status"]), fields["server"] and Server(**fields["server"]))


def size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def require_space(folder: Path, needed: int, setting: str) -> None:
    """Refuse before writing: a full disk would stop the app's database too."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if (free := shutil.disk_usage(existing).free) < needed:
        raise EmbeddedModelError(
            f"There is not enough disk space for the model: it needs {size(needed)} in {folder}, "
            f"which has {size(free)} free. Free some space, or point {setting} at a larger disk."
        )

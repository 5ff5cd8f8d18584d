"""From a model's name to a GGUF file on this disk, doing only the work not done before."""

import hashlib
import json
import re
from collections.abc import Callable
from pathlib import Path

from webapp.providers.embedded.source import (
    DEFAULT,
    FALLBACK,
    HubSource,
    PathSource,
    Source,
    is_default,
    parse,
)
from webapp.providers.embedded.status import EmbeddedModelError, Progress

# Takes the source now in use, and a note on why.
Choose = Callable[[Source, str], None]

_REFUSED = f"The hub refused {DEFAULT.name}, so {FALLBACK.name} is used instead."
_UNREACHABLE = f"The hub cannot be reached for {DEFAULT.name}, so {FALLBACK.name} is used instead."


def obtain(spec: str, folder: Path, choose: Choose, progress: Progress) -> Path:
    source = parse(spec)
    if isinstance(source, PathSource):
        return _as_gguf(source.path, source, folder, progress)
    if not is_default(spec):
        return _known(source, folder) or _fetch(source, folder, progress)
    if path := _known(DEFAULT, folder):
        return path
    refusal = folder / "default-refused"
    if refusal.exists() and (path := _known(FALLBACK, folder)):
        choose(FALLBACK, _REFUSED)
        return path

    from webapp.providers.embedded import hub

    try:
        return _fetch(DEFAULT, folder, progress)
    except hub.RefusedError:
        refusal.touch()
        choose(FALLBACK, _REFUSED)
    except hub.UnreachableError:
        if not (_known(FALLBACK, folder) or hub.cached(FALLBACK)):
            raise
        choose(FALLBACK, _UNREACHABLE)
    return _known(FALLBACK, folder) or _fetch(FALLBACK, folder, progress)


def _known(source: HubSource, folder: Path) -> Path | None:
    """The file that an earlier start ended with, found without the hub or its client."""
    try:
        path = Path(json.loads(_record(source, folder).read_text())["path"])
    except FileNotFoundError, ValueError:  # Cut short, a record is not JSON.
        return None
    return folder / path if (folder / path).is_file() else None


def _fetch(source: HubSource, folder: Path, progress: Progress) -> Path:
    from webapp.providers.embedded import hub

    path = _as_gguf(hub.download(source, progress), source, folder, progress)
    # Relative if it is ours, so that the data directory can move.
    kept = path.name if path.parent == folder else str(path)
    _record(source, folder).write_text(json.dumps({"path": kept}))
    return path


def _as_gguf(path: Path, source: Source, folder: Path, progress: Progress) -> Path:
    if not path.is_dir():
        return path
    if not any(path.glob("*.safetensors")):
        others = sorted(path.glob("*.gguf"))
        hint = f" Name a file, as in local/{others[0]}." if others else ""
        raise EmbeddedModelError(f"The folder {path} holds no safetensors weights.{hint}")
    inputs = sorted(p for p in path.iterdir() if p.suffix in (".safetensors", ".json", ".jinja"))
    version = _digest([(p.name, p.stat().st_size, p.stat().st_mtime_ns) for p in inputs])
    target = folder / f"{_stem(source)}-{version}.gguf"
    if not target.exists():
        from webapp.providers.embedded.convert import convert

        convert(path, target, progress)
        for outdated in set(folder.glob(f"{_stem(source)}-*.gguf")) - {target}:
            outdated.unlink()
    return target


def _record(source: HubSource, folder: Path) -> Path:
    return folder / f"{_stem(source)}.json"


def _stem(source: Source) -> str:
    readable = re.sub(r"[^A-Za-z0-9.]+", "-", source.name)[:80]
    return f"{readable}-{_digest(str(source))}"


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:10]

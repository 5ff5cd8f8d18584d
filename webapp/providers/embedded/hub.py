"""Downloads from the Hugging Face Hub into its standard cache."""

import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx2
from huggingface_hub import (
    constants,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    model_info,
    try_to_load_from_cache,
)
from huggingface_hub.errors import (
    FileMetadataError,
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    OfflineModeIsEnabled,
    RemoteEntryNotFoundError,
)
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils.tqdm import tqdm

from webapp.providers.embedded import checkpoint
from webapp.providers.embedded.source import HubSource
from webapp.providers.embedded.status import EmbeddedModelError, Progress, require_space

_PART = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
_PREFERRED = ("q4_k_m", "q4_0", "q8_0")
_ABANDONED_AFTER = 3600


class RefusedError(EmbeddedModelError):
    """The hub answered, and the answer was no."""


class UnreachableError(EmbeddedModelError):
    """The hub did not answer, or cannot for now."""


def download(source: HubSource, progress: Progress) -> Path:
    """A GGUF file, or a folder with safetensors weights."""
    if source.file and not source.file.lower().endswith(".gguf"):
        raise EmbeddedModelError(
            f"{source.file} is not a .gguf file. For safetensors weights, use local/{source.repo}."
        )
    if source.file and (path := cached(source)):
        return path
    try:
        with _plain_errors(source):
            return _download(source, progress)
    except UnreachableError:
        if path := cached(source):
            return path
        raise


def cached(source: HubSource) -> Path | None:
    """What `download` would give, if the cache holds all of it."""
    with suppress(EmbeddedModelError, HFValidationError):
        if source.file:
            paths = [try_to_load_from_cache(source.repo, part) for part in _parts(source.file)]
            return Path(str(paths[0])) if all(isinstance(p, str) for p in paths) else None
        if isinstance(config := try_to_load_from_cache(source.repo, "config.json"), str):
            return checkpoint.read(Path(config).parent).with_weights().folder
    return None


def _download(source: HubSource, progress: Progress) -> Path:
    repo = source.repo
    if source.file:
        return _download_weights(repo, _parts(source.file), progress)
    info = model_info(repo, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    names = [sibling.rfilename for sibling in info.siblings or ()]
    if file := _pick_gguf(repo, names):
        return _download_weights(repo, _parts(file), progress)
    if not {"model.safetensors", checkpoint.INDEX} & set(names) or "config.json" not in names:
        raise EmbeddedModelError(
            f"{repo} holds neither a GGUF file nor a model in safetensors. "
            "Choose a repository that has GGUF files."
        )
    small = [Path(hf_hub_download(repo, name)) for name in checkpoint.SMALL_FILES if name in names]
    # This refuses a model that we cannot convert before its gigabytes are fetched.
    model = checkpoint.read(small[0].parent, repo)
    return _download_weights(repo, model.weights, progress).parent


def _pick_gguf(repo: str, names: Collection[str]) -> str | None:
    models = [n for n in names if n.lower().endswith(".gguf") and "mmproj" not in n.lower()]
    files = sorted({_parts(name)[0] for name in models})
    if len(files) < 2:
        return files[0] if files else None
    for quantization in _PREFERRED:
        if len(matches := [file for file in files if quantization in file.lower()]) == 1:
            return matches[0]
    raise EmbeddedModelError(
        f"{repo} has several GGUF files: {', '.join(files[:10])}. "
        f"Name one, as in local/{repo}:{files[0]}."
    )


def _parts(file: str) -> list[str]:
    """Every file of a split GGUF. llama.cpp opens the first and finds the rest."""
    if not (split := _PART.search(file)):
        return [file]
    stem, count = file[: split.start()], split[1]
    return [f"{stem}-{n:05}-of-{count}.gguf" for n in range(1, max(int(count), 1) + 1)]


def _download_weights(repo: str, names: list[str], progress: Progress) -> Path:
    # Unlike a download, this fails at once without a network.
    timeout = constants.HF_HUB_ETAG_TIMEOUT
    sizes = {n: get_hf_file_metadata(hf_hub_url(repo, n), timeout=timeout).size or 0 for n in names}
    missing = sum(sizes[n] for n in names if not isinstance(try_to_load_from_cache(repo, n), str))
    _remove_abandoned_downloads(repo)
    require_space(Path(constants.HF_HUB_CACHE), missing, "HF_HOME")

    total, done, paths = sum(sizes.values()), 0, []
    progress("downloading", 0, total)
    for name in names:
        meter = _meter(progress, done, total)
        paths.append(Path(hf_hub_download(repo, name, tqdm_class=meter)))
        done += sizes[name]
        progress("downloading", done, total)
    return paths[0]


def _meter(progress: Progress, before: int, total: int) -> Any:
    """A progress bar for the hub's client that draws nothing and reports to us."""

    class Meter(tqdm):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"disable": True})  # type: ignore[no-untyped-call]
            self.written = self.received = 0

        def update(self, n: int = 1) -> None:
            self.written += n
            self.update_transfer(0)

        # Xet writes in bursts, long after the bytes arrive, so it counts both.
        def update_transfer(self, n: int) -> None:
            self.received += n
            progress("downloading", min(before + max(self.written, self.received), total), total)

        def set_postfix_str(self, *_: Any, **__: Any) -> None:
            pass

        set_transfer_postfix_str = set_postfix_str

    return Meter


def _remove_abandoned_downloads(repo: str) -> None:
    # The client names a partial file for one attempt, and never looks again at a killed one's.
    folder = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=repo, repo_type="model"))
    for partial in folder.glob("blobs/*.*.incomplete"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER:
                partial.unlink()


@contextmanager
def _plain_errors(source: HubSource) -> Iterator[None]:
    try:
        yield
    except HFValidationError as error:
        raise EmbeddedModelError(f"{source.repo} is not a valid name on the hub.") from error
    except LocalEntryNotFoundError as error:
        raise _explain(error.__cause__, source) from error
    except (httpx2.HTTPError, OfflineModeIsEnabled, FileMetadataError) as error:
        raise _explain(error, source) from error


def _explain(error: BaseException | None, source: HubSource) -> EmbeddedModelError:
    repo, hub = source.repo, httpx2.URL(constants.ENDPOINT).host or constants.ENDPOINT
    if isinstance(error, OfflineModeIsEnabled):
        return UnreachableError(
            f"{repo} has not been downloaded, and HF_HUB_OFFLINE forbids it. Unset that, "
            "or set GLASSDESK_MODEL to local/PATH for a model on this disk."
        )
    if not isinstance(error, HfHubHTTPError):
        return UnreachableError(
            f"{repo} could not be downloaded, because {hub} cannot be reached ({error}). Check "
            "the network and try again, or set GLASSDESK_MODEL to local/PATH for a model on this "
            "disk."
        )
    status = error.response.status_code
    if status in (408, 429) or status >= 500:
        return UnreachableError(f"{hub} cannot serve {repo} now (HTTP {status}). Try again later.")
    if isinstance(error, GatedRepoError):
        return RefusedError(
            f"{repo} is gated. Accept its terms on {hub}, and set HF_TOKEN to your access token."
        )
    if isinstance(error, RemoteEntryNotFoundError) and source.file:
        return RefusedError(f"{repo} has no file named {source.file}. Check its spelling.")
    # The hub answers 401 for an unknown repository, so as not to reveal private ones.
    if status in (401, 404):
        return RefusedError(
            f"{source} was not found on {hub}. Check its spelling, or if it is private, "
            "set HF_TOKEN to your access token."
        )
    return RefusedError(
        f"{hub} refused {repo} (HTTP {status}). Check its spelling and your HF_TOKEN, "
        "or choose another model with GLASSDESK_MODEL."
    )

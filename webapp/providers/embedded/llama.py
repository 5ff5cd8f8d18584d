"""Runs llama.cpp's OpenAI-compatible server inside this process."""

import importlib
import math
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from webapp.providers.embedded import header
from webapp.providers.embedded.status import EmbeddedModelError, Server

# Memory for the whole window is taken at the start, and a CPU is slow to read more than this.
_CONTEXT = 8192
_TEMPLATE = Path(__file__).with_name("tools.jinja")


def load_library() -> None:
    # By default libgomp's threads spin for milliseconds while they wait for each other. When the
    # app takes one of their cores, that slows a reply twentyfold. It reads this as it loads.
    os.environ.setdefault("GOMP_SPINCOUNT", "300")
    try:
        importlib.import_module("xllamacpp")
    except ImportError as error:
        if "libgomp" in str(error):
            raise EmbeddedModelError(
                "The system library libgomp is missing. Install it (`apt install libgomp1` on "
                "Debian or Ubuntu, `dnf install libgomp` on Fedora), then try again."
            ) from error
        raise EmbeddedModelError(
            f"llama.cpp cannot be loaded on this system ({error}). "
            "Reinstall the xllamacpp package, or connect a model provider."
        ) from error


@contextmanager
def serving(path: Path, name: str, log: Path) -> Iterator[Server]:
    import xllamacpp

    facts = header.read(path)
    key = secrets.token_urlsafe(32)
    context = min(facts.context_length or _CONTEXT, _CONTEXT)

    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.model_alias = {name}
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]
    params.ui = False
    params.endpoint_slots = False
    params.verbosity = 2  # Warnings and errors.
    params.n_ctx = context
    # Requests queue. Side by side they would share one window, and could overflow it together.
    params.n_parallel = 1
    # Keeps a few chats' prompts, so that taking turns does not mean reading them all again.
    params.cache_ram_mib = 1024
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _threads()
    _set_chat_format(params, facts.chat_template)
    try:
        running = xllamacpp.Server(params)
    except RuntimeError as error:
        raise _explain(path, facts, log) from error
    yield Server(f"{running.listening_address}/v1", key, name, context)


def _set_chat_format(params: Any, template: str) -> None:
    params.use_jinja = True  # Tools need it.
    # On a CPU, thinking puts minutes before the first word. A request can turn it back on.
    params.enable_reasoning = 0
    params.default_template_kwargs = {"enable_thinking": "false"}
    # SmolLM2 was trained to call tools, but its own template leaves them out.
    if "<|im_start|>" in template and "tools" not in template:
        params.chat_template = _TEMPLATE.read_text(encoding="utf-8")
        params.sampling.temp = 0.2


def _threads() -> int:
    """A thread per core that we may really use: every step waits for the slowest thread."""
    limits = [os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        # Two hyperthreads of a core share its arithmetic units.
        topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings"
        allowed = os.sched_getaffinity(0)
        limits.append(len(allowed))
        with suppress(OSError):
            limits.append(max(len({Path(topology.format(n)).read_text() for n in allowed}), 2))
    with suppress(OSError, ValueError):  # Outside a container, or its quota is "max".
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)


def _explain(path: Path, facts: header.Header, log: Path) -> EmbeddedModelError:
    time.sleep(0.2)  # llama.cpp gives its reason only in the log, from another thread.
    said = log.read_text(errors="replace")
    if "unknown model architecture" in said:
        return EmbeddedModelError(
            f"{path.name} uses the {facts.architecture} architecture, which this llama.cpp does "
            "not support. Upgrade the xllamacpp package, or choose another model."
        )
    if "not within the file bounds" in said:
        return EmbeddedModelError(
            f"{path} is cut short or damaged. Delete it and download it again."
        )
    if "failed to allocate" in said:
        return EmbeddedModelError(
            f"There is not enough memory for {path.name}. Free some, or choose a smaller model."
        )
    reason = re.search(r"error loading model: (.+)", said)
    because = f" ({reason[1]})" if reason else ""
    return EmbeddedModelError(f"llama.cpp could not load {path}{because}. See {log}.")

import logging
import stat
import subprocess
import sys
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.providers.embedded import tiny
from tests.providers.embedded.helpers import children, ended, failure, fetch, post, ready, until
from webapp.providers.embedded import EmbeddedModelError, Status

APP = """
import os, sys
from pathlib import Path
from webapp.providers.embedded import EmbeddedModel

model = EmbeddedModel(sys.argv[1], Path(sys.argv[2]))
model.start()
print(model.wait(60).base_url)
print(sorted({"numpy", "gguf", "huggingface_hub", "xllamacpp"} & set(sys.modules)), flush=True)
os.fork()  # As a tool might. The copy holds the app's pipes open.
sys.stdin.read()
"""


@pytest.fixture
def other_app(tiny_gguf, data):
    command = [sys.executable, "-c", APP, tiny_gguf, data]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as app:
        app.base_url = app.stdout.readline().strip()
        app.heavy_modules = app.stdout.readline().strip()
        yield app


def test_nothing_happens_before_start(embedded, data):
    model = embedded("default")

    assert model.status() == Status("idle", "ggml-org/Qwen3-1.7B-GGUF")
    with pytest.raises(EmbeddedModelError, match="not running"):
        model.wait(0)
    assert not data.exists()


def test_the_server_is_private(embedded, tiny_gguf, data, caplog):
    caplog.set_level(logging.INFO, "webapp.providers.embedded")
    server = ready(embedded(tiny_gguf))
    (child,) = children(data)

    assert (server.model, server.context_window) == ("tiny", tiny.CONTEXT)
    assert {c.laddr.ip for c in child.net_connections()} == {"127.0.0.1"}
    assert post(server, "/tokenize", content="hi")["tokens"] == [tiny.TOKENS.index("hi")]
    with pytest.raises(urllib.error.HTTPError, match="401"):
        fetch(server, "/v1/chat/completions", {"messages": []}, key="guess")
    with pytest.raises(urllib.error.HTTPError, match="404"):
        fetch(server, "/")
    assert "tiny is ready" in caplog.messages
    assert server.api_key not in f"{child.cmdline()} {child.environ()} {server} {caplog.text}"
    holders = [p for p in data.rglob("*.*") if server.api_key.encode() in p.read_bytes()]
    assert [stat.S_IMODE(path.stat().st_mode) for path in holders] == [0o600]


def test_many_threads_start_one_child_and_stop_ends_it(embedded, tiny_gguf, data):
    model = embedded(tiny_gguf)
    with ThreadPoolExecutor(8) as pool:
        (first,) = set(pool.map(ready, [model] * 8))
    (child,) = children(data)

    model.stop()

    assert ended(child)
    assert model.status().stage == "idle"
    assert ready(model).api_key != first.api_key


def test_a_killed_child_is_reported_and_start_replaces_it(embedded, tiny_gguf, data):
    model = embedded(tiny_gguf)
    ready(model)

    children(data)[0].kill()
    until(lambda: model.status().stage == "failed")

    with pytest.raises(EmbeddedModelError, match="was killed"):
        model.wait(0)
    assert post(ready(model), "/tokenize", content="hi")["tokens"]


def test_a_second_process_shares_the_model_and_takes_over_after_kill_9(
    other_app, embedded, tiny_gguf
):
    assert other_app.heavy_modules == "[]"
    (their_child,) = [
        child
        for child in psutil.Process(other_app.pid).children()
        if "webapp.providers.embedded.child" in child.cmdline()
    ]
    model = embedded(tiny_gguf)
    shared = ready(model)
    assert shared.base_url == other_app.base_url
    model.stop()
    assert ready(model) == shared

    other_app.kill()

    until(lambda: ended(their_child))
    own = until(lambda: (server := model.wait(1)) != shared and server)
    assert post(own, "/tokenize", content="hi")["tokens"]


def test_a_second_process_cannot_run_another_model(other_app, embedded, tiny_gguf, hub):
    message = failure(embedded("acme/other"))

    assert f"Process {other_app.pid} is running local/{tiny_gguf}" in message
    assert "To use local/acme/other" in message
    assert hub.requests == []


def test_missing_libgomp_is_named_before_anything_is_downloaded(
    embedded, hub, tmp_path, monkeypatch
):
    (tmp_path / "xllamacpp.py").write_text(
        "raise ImportError('libgomp.so.1: cannot open shared object file')"
    )
    monkeypatch.syspath_prepend(tmp_path)

    assert "apt install libgomp1" in failure(embedded("default"))
    assert hub.requests == []


def test_a_relative_path_works_beside_files_that_shadow_our_modules(
    embedded, tiny_gguf, tmp_path, monkeypatch
):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "my modèle.gguf").symlink_to(tiny_gguf)
    (tmp_path / "secrets.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)

    assert ready(embedded("models/my modèle.gguf")).model == "my modèle"


@pytest.mark.parametrize("spec", ["", "qwen", "models/absent.gguf", "~nobody-here/x.gguf"])
def test_a_name_that_means_nothing_lists_the_forms(embedded, spec):
    assert "local/OWNER/REPO:FILE.gguf" in failure(embedded(spec))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda whole: b"<html>Sign in</html>", "is not a GGUF file"),
        (lambda whole: whole[:900], "cut short"),
        (lambda whole: whole[:-900], "cut short"),
        (lambda whole: whole.replace(b"llama", b"okapi"), "the okapi architecture"),
    ],
)
def test_a_bad_file_is_explained_and_start_tries_again(
    embedded, tiny_gguf, tmp_path, damage, cause
):
    path = tmp_path / "model.gguf"
    path.write_bytes(damage(tiny_gguf.read_bytes()))
    model = embedded(path)

    assert cause in failure(model)

    path.write_bytes(tiny_gguf.read_bytes())
    assert ready(model).model == "model"

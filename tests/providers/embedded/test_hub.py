import logging
import os
import shutil
import socket

import pytest

from tests.providers.embedded import tiny
from tests.providers.embedded.helpers import children, failure, ready, until

QWEN, QWEN_FILE = "ggml-org/Qwen3-1.7B-GGUF", "Qwen3-1.7B-Q4_K_M.gguf"
SMOL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


@pytest.fixture
def unplug(monkeypatch):
    """Points the client at a port of ours on which nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield lambda: monkeypatch.setenv(
            "HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}"
        )


def test_the_default_goes_to_the_standard_cache_with_the_users_token(
    embedded, hub, tiny_gguf, tmp_path, monkeypatch
):
    hub.repos[QWEN] = {QWEN_FILE: tiny_gguf.read_bytes()}
    monkeypatch.setenv("HF_TOKEN", "hf_example")
    model = embedded("default")

    assert ready(model).model == QWEN
    assert model.status().note == ""
    assert "Bearer hf_example" in hub.tokens
    assert list(tmp_path.glob(f"hf/hub/models--ggml-org--*/snapshots/*/{QWEN_FILE}"))

    hub.requests.clear()
    assert ready(embedded("default", tmp_path / "other-data")).model == QWEN
    assert hub.requests == []


def test_a_refused_default_falls_back_and_is_not_asked_for_again(
    embedded, hub, tmp_path, unplug, caplog
):
    hub.refusals[QWEN] = (403, "")
    hub.add_folder(SMOL, tiny.write(tmp_path / "smol", shards=2))
    first = embedded("default")

    server = ready(first)

    note = f"The hub refused {QWEN}, so {SMOL} is used instead."
    assert (server.model, first.status().model, first.status().note) == (SMOL, SMOL, note)
    assert caplog.messages.count(note) == 1
    by_name = embedded(SMOL)
    assert ready(by_name) == server
    by_name.stop()
    first.stop()

    hub.requests.clear()
    second = embedded("default")
    assert (ready(second).model, second.status().note) == (SMOL, note)
    assert hub.requests == []

    unplug()
    elsewhere = embedded("default", tmp_path / "other-data")
    assert ready(elsewhere).model == SMOL
    assert "cannot be reached" in elsewhere.status().note


def test_a_converted_model_outlives_the_hubs_cache(embedded, hub, tmp_path, unplug):
    hub.add_folder("acme/small", tiny.write(tmp_path / "small"))
    model = embedded("acme/small")
    ready(model)
    model.stop()

    shutil.rmtree(tmp_path / "hf")
    unplug()

    assert ready(model).model == "acme/small"


def test_a_repository_of_gguf_files_gives_its_four_bit_one(embedded, hub, tiny_gguf):
    others = ["m-F16.gguf", "m-Q8_0.gguf", "mmproj-m-Q4_K_M.gguf", "README.md"]
    hub.repos["acme/m"] = dict.fromkeys(others, b"no") | {"m-Q4_K_M.gguf": tiny_gguf.read_bytes()}

    ready(embedded("acme/m"))

    assert [name for name in hub.downloads() if "." in name] == ["m-Q4_K_M.gguf"]


def test_every_part_of_a_split_file_is_fetched(embedded, hub, tiny_gguf):
    parts = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"]
    hub.repos["acme/m"] = {parts[0]: tiny_gguf.read_bytes(), parts[1]: b"the rest"}

    ready(embedded(f"acme/m:{parts[0]}"))

    assert [name for name in hub.downloads() if "." in name] == parts


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_an_interrupted_download_shows_progress_and_is_never_taken_as_whole(
    embedded, hub, tiny_gguf, data, tmp_path, caplog, ending
):
    caplog.set_level(logging.INFO, "webapp.providers.embedded")
    whole = tiny_gguf.read_bytes() + bytes(48_000_000)
    hub.repos["acme/m"] = {"m.gguf": whole}
    hub.flowing.clear()
    model = embedded("acme/m:m.gguf")
    model.start()

    until(lambda: model.status().done_bytes)
    status = model.status()
    assert (status.stage, status.total_bytes) == ("downloading", len(whole))
    assert status.done_bytes <= len(whole) // 2
    assert model.wait(0.01) is None
    assert "Downloading acme/m: 0% of 48 MB" in caplog.messages

    if ending == "stop":
        model.stop()
    else:
        children(data)[0].kill()
        until(lambda: model.status().stage == "failed")
        (abandoned,) = tmp_path.rglob("*.incomplete")
        os.utime(abandoned, (0, 0))
    hub.flowing.set()

    ready(model)
    assert next(tmp_path.glob("hf/hub/*/snapshots/*/m.gguf")).read_bytes() == whole
    assert list(tmp_path.rglob("*.incomplete")) == []


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("acme/unknown", "acme/unknown was not found"),
        ("acme/m:c.gguf", "has no file named c.gguf"),
        ("acme/m:model.bin", "is not a .gguf file"),
        ("acme/m", "Name one, as in local/acme/m:a.gguf"),
        ("acme/papers", "neither a GGUF file nor"),
        ("acme/gated", "Accept its terms"),
        ("acme/no--such", "not a valid name"),
        ("default", "(HTTP 503). Try again later"),
    ],
)
def test_what_the_hub_cannot_give_is_explained(embedded, hub, spec, cause):
    hub.repos = {"acme/m": {"a.gguf": b"a", "b.gguf": b"b"}, "acme/papers": {"README.md": b"."}}
    hub.refusals = {"acme/gated": (403, "GatedRepo"), QWEN: (503, "")}

    assert cause in failure(embedded(spec))


def test_no_network_is_explained_and_is_no_refusal(embedded, hub, tiny_gguf, unplug, monkeypatch):
    hub.repos[QWEN] = {QWEN_FILE: tiny_gguf.read_bytes()}
    model = embedded("default")

    unplug()
    assert "127.0.0.1 cannot be reached" in failure(model)

    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "HF_HUB_OFFLINE forbids it" in failure(model)

    monkeypatch.delenv("HF_HUB_OFFLINE")
    assert ready(model).model == QWEN


def test_a_model_too_large_for_the_disk_is_not_fetched(embedded, hub):
    hub.repos["acme/m"] = {"m.gguf": b"huge"}
    hub.claimed_sizes["m.gguf"] = 10**15

    assert "not enough disk space" in failure(embedded("acme/m"))
    assert "m.gguf" not in hub.downloads()


def test_an_unsupported_architecture_is_refused_before_its_weights_are_fetched(
    embedded, hub, tmp_path
):
    hub.add_folder("acme/m", tiny.write(tmp_path / "m", model_type="gpt2"))

    assert "acme/m uses the gpt2 architecture" in failure(embedded("acme/m"))
    assert "model.safetensors" not in hub.downloads()

import json

import numpy as np
import pytest

from tests.providers.embedded import tiny
from tests.providers.embedded.helpers import failure, post, ready

# Eight-bit rounding moves a log probability by up to 0.4; a wrong rotary layout, by over 2.
ROUNDING = 0.6


def distance_from_reference(server, seed=0):
    """The largest error in the log probability of any of the likeliest next tokens."""
    prompt = np.random.default_rng(seed).integers(3, 200, 24).tolist()
    # Held to a letter, since llama.cpp reports nothing for half a UTF-8 character.
    reply = post(
        server, "/completion", prompt=prompt, n_predict=1, n_probs=40, grammar='root ::= "a"'
    )
    expected = tiny.next_token_logprobs(prompt, seed)
    likeliest = reply["completion_probabilities"][0]["top_logprobs"]
    return max(abs(token["logprob"] - expected[token["id"]]) for token in likeliest)


@pytest.mark.parametrize(
    "saved_as",
    [
        {"dtype": "BF16"},
        {"dtype": "F16", "shards": 3},
        {"dtype": "F32", "rope_theta": None, "rope_parameters": {"rope_theta": tiny.THETA}},
    ],
)
def test_the_converted_model_computes_what_the_original_does(embedded, tmp_path, saved_as):
    server = ready(embedded(tiny.write(tmp_path / "model", **saved_as)))

    assert distance_from_reference(server) < ROUNDING


def test_a_folder_is_converted_again_only_when_it_changes(embedded, tmp_path, data):
    model = embedded(tiny.write(tmp_path / "model"))
    ready(model)
    model.stop()
    (converted,) = data.rglob("*.gguf")
    written = converted.stat().st_mtime_ns

    ready(model)
    model.stop()
    assert converted.stat().st_mtime_ns == written

    tiny.write(tmp_path / "model", seed=1)
    assert distance_from_reference(ready(model), seed=1) < ROUNDING
    assert len(list(data.rglob("*.gguf"))) == 1


def test_a_conversion_that_runs_out_of_disk_leaves_nothing_behind(
    embedded, tmp_path, data, monkeypatch
):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(
        "import errno, os\n"
        "def full(fd): raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))\n"
        "os.fsync = full\n"
    )
    model = embedded(tiny.write(tmp_path / "model"))

    with monkeypatch.context() as patch:
        patch.syspath_prepend(site)
        assert "The disk filled up" in failure(model)

    assert [path for path in data.rglob("*") if path.suffix in (".gguf", ".partial")] == []
    assert distance_from_reference(ready(model)) < ROUNDING


def edit(path, **changes):
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in content.items() if value is not None}))


def cut(path):
    path.write_bytes(path.read_bytes()[:-100])


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("config.json", lambda p: edit(p, rope_scaling={"rope_type": "llama3"}), "scaled position"),
        ("config.json", lambda p: edit(p, hidden_size=None), "does not state its 'hidden_size'"),
        ("config.json", cut, "config.json is not valid JSON"),
        ("tokenizer.json", lambda p: edit(p, pre_tokenizer=None), "another kind of tokenizer"),
        ("model-1.safetensors", lambda p: p.unlink(), "model-1.safetensors is missing"),
        ("model-1.safetensors", cut, "model-1.safetensors is cut short"),
        (
            "model-1.safetensors",
            lambda p: p.write_text("version 1\noid sha256:0"),
            "not safetensors",
        ),
    ],
)
def test_a_folder_that_cannot_be_converted_says_why(embedded, tmp_path, name, damage, cause):
    folder = tiny.write(tmp_path / "model", shards=2)
    damage(folder / name)

    assert cause in failure(embedded(folder))

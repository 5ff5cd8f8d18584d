"""A made-up model of SmolLM2's design, small enough to convert and load in a moment."""

import json

import numpy as np

HIDDEN, HEADS, KV_HEADS, THETA, CONTEXT = 64, 4, 2, 500.0, 2048
HEAD = HIDDEN // HEADS
# One token, so that a test can make the model say it.
CALL = '<tool_call>[{"name": "calculate", "arguments": {"expression": "6 * 7"}}]</tool_call>'
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

# Byte-level BPE spells each unprintable byte as a letter from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTES = [chr(code) for code in (*_PRINTABLE, *range(256, 512 - len(_PRINTABLE)))]
_SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TOKENS = [*_SPECIAL, *_BYTES, "hi", CALL]
VOCABULARY = len(TOKENS) + 3  # Real embeddings are often padded too.


def weights(seed=0):
    random = np.random.default_rng(seed)
    shapes = {
        "embed_tokens": (VOCABULARY, HIDDEN),
        "layers.0.input_layernorm": (HIDDEN,),
        "layers.0.self_attn.q_proj": (HIDDEN, HIDDEN),
        "layers.0.self_attn.k_proj": (KV_HEADS * HEAD, HIDDEN),
        "layers.0.self_attn.v_proj": (KV_HEADS * HEAD, HIDDEN),
        "layers.0.self_attn.o_proj": (HIDDEN, HIDDEN),
        "layers.0.post_attention_layernorm": (HIDDEN,),
        "layers.0.mlp.gate_proj": (80, HIDDEN),
        "layers.0.mlp.up_proj": (80, HIDDEN),
        "layers.0.mlp.down_proj": (HIDDEN, 80),  # Not a whole number of 8-bit blocks.
        "norm": (HIDDEN,),
    }
    return {
        name: random.normal(len(shape) == 1, 0.17, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def write(folder, *, dtype="BF16", shards=1, seed=0, template=CHATML, **config):
    folder.mkdir(parents=True, exist_ok=True)
    steps = [
        {"type": "Digits", "individual_digits": True},
        {"type": "ByteLevel", "add_prefix_space": False},
    ]
    files = {
        "config.json": {
            "model_type": "llama",
            "hidden_size": HIDDEN,
            "intermediate_size": 80,
            "num_hidden_layers": 1,
            "num_attention_heads": HEADS,
            "num_key_value_heads": KV_HEADS,
            "max_position_embeddings": CONTEXT,
            "rms_norm_eps": 1e-5,
            "rope_theta": THETA,
            "vocab_size": VOCABULARY,
            "bos_token_id": 1,
            "eos_token_id": 2,
            **config,
        },
        "tokenizer.json": {
            "added_tokens": [
                {"id": TOKENS.index(text), "content": text, "special": text != CALL}
                for text in (*_SPECIAL, CALL)
            ],
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
            "model": {
                "type": "BPE",
                "vocab": {text: number for number, text in enumerate(TOKENS[:-1])},
                "merges": [["h", "i"]],
            },
        },
        "tokenizer_config.json": {"chat_template": template},
    }
    tensors = [(f"model.{name}.weight", values) for name, values in weights(seed).items()]
    names = (
        [f"model-{n}.safetensors" for n in range(shards)] if shards > 1 else ["model.safetensors"]
    )
    for n, name in enumerate(names):
        (folder / name).write_bytes(_safetensors(tensors[n::shards], dtype))
    if shards > 1:
        places = {name: names[n % shards] for n, (name, _) in enumerate(tensors)}
        files["model.safetensors.index.json"] = {"weight_map": places}
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def _safetensors(tensors, dtype):
    index, data = {}, b""
    for name, values in tensors:
        if dtype == "BF16":
            raw = (values.view("<u4") >> 16).astype("<u2").tobytes()
        else:
            raw = values.astype({"F16": "<f2", "F32": "<f4"}[dtype]).tobytes()
        offsets = [len(data), len(data) + len(raw)]
        index[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
        data += raw
    head = json.dumps(index).encode()
    return len(head).to_bytes(8, "little") + head + data


def next_token_logprobs(tokens, seed=0):
    """The model as transformers defines it, for comparison with what llama.cpp computes."""
    w = {name.split(".")[-1]: values for name, values in weights(seed).items()}

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[name]

    def heads(x, name):
        split = (x @ w[name].T).reshape(len(x), -1, HEAD)
        return split.repeat(HEADS // split.shape[1], axis=1)

    def rotate(x):
        angle = np.arange(len(x))[:, None, None] * THETA ** (-np.arange(0, HEAD, 2) / HEAD)
        a, b, cos, sin = *np.split(x, 2, axis=-1), np.cos(angle), np.sin(angle)
        return np.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)

    embedded = w["embed_tokens"][tokens]
    x = norm(embedded, "input_layernorm")
    q, k, v = rotate(heads(x, "q_proj"))[-1], rotate(heads(x, "k_proj")), heads(x, "v_proj")
    attention = np.exp(np.einsum("hd,thd->ht", q, k) / np.sqrt(HEAD))
    attention /= attention.sum(-1, keepdims=True)
    state = embedded[-1] + w["o_proj"] @ np.einsum("ht,thd->hd", attention, v).ravel()
    x = norm(state, "post_attention_layernorm")
    gate = w["gate_proj"] @ x
    state = state + w["down_proj"] @ (gate / (1 + np.exp(-gate)) * (w["up_proj"] @ x))
    logits = w["embed_tokens"] @ norm(state, "norm")
    return logits - np.log(np.exp(logits).sum())

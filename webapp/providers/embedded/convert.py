"""Converts a SmolLM2-style safetensors model to an 8-bit GGUF file, a tensor at a time."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from webapp.providers.embedded import checkpoint
from webapp.providers.embedded.checkpoint import Checkpoint
from webapp.providers.embedded.status import EmbeddedModelError, Progress, require_space

_Q8, _F32 = gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.F32
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
# Few enough values for the arithmetic to stay in the processor's cache.
_VALUES_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class _Tensor:
    name: str
    source: LocalTensor
    rotary_heads: int  # 0 unless it is a query or key projection.

    @property
    def kind(self) -> gguf.GGMLQuantizationType:
        shape = self.source.shape
        return _Q8 if len(shape) == 2 and shape[1] % gguf.GGML_QUANT_SIZES[_Q8][0] == 0 else _F32

    @property
    def byte_shape(self) -> tuple[int, ...]:
        return gguf.quant_shape_to_byte_shape(self.source.shape, self.kind)


def convert(folder: Path, target: Path, progress: Progress) -> None:
    model = checkpoint.read(folder).with_weights()
    # One name serves every conversion, so the next one clears away what a killed one left.
    partial = target.with_name("converting.partial")
    partial.unlink(missing_ok=True)
    writer = gguf.GGUFWriter(partial, "llama")
    try:
        _describe(writer, model)
        _add_vocabulary(writer, model)
        tensors = _tensors(model)
    except KeyError as error:
        raise EmbeddedModelError(f"The model in {folder} does not state its {error}.") from error
    total = sum(math.prod(tensor.byte_shape) for tensor in tensors)
    require_space(target.parent, total, "GLASSDESK_DATA")
    try:
        _write(writer, tensors, total, progress)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _write(writer: gguf.GGUFWriter, tensors: list[_Tensor], total: int, progress: Progress) -> None:
    done = 0
    progress("converting", done, total)
    for tensor in tensors:
        shape = tensor.byte_shape
        writer.add_tensor_info(tensor.name, shape, np.dtype("u1"), math.prod(shape), tensor.kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    assert writer.fout
    with writer.fout[0] as file:
        for tensor in tensors:
            writer.write_padding(file, file.tell())
            # Not the writer's own method, which loses the errno of a full disk.
            done += file.write(_encode(tensor).data)
            progress("converting", done, total)
        writer.write_padding(file, file.tell())
        file.flush()
        os.fsync(file.fileno())  # Or a power cut could leave a hollow file under the final name.


def _describe(writer: gguf.GGUFWriter, model: Checkpoint) -> None:
    config = model.config
    heads = config["num_attention_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(model.rope_theta)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_vocabulary(writer: gguf.GGUFWriter, model: Checkpoint) -> None:
    bpe = model.tokenizer["model"]
    known = {number: (text, gguf.TokenType.NORMAL) for text, number in bpe["vocab"].items()}
    for token in model.tokenizer.get("added_tokens", ()):
        kind = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        known[token["id"]] = (token["content"], kind)
    # The embedding may have more rows than the tokenizer has tokens.
    tokens = [
        known.get(number, (f"[PAD{number}]", gguf.TokenType.UNUSED))
        for number in range(model.config["vocab_size"])
    ]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in bpe["merges"]])
    writer.add_add_bos_token(bool(model.tokenizer_config.get("add_bos_token")))
    if (first := model.config.get("bos_token_id")) is not None:
        writer.add_bos_token_id(first)
    last = model.config["eos_token_id"]
    writer.add_eos_token_id(last[0] if isinstance(last, list) else last)
    if model.chat_template:
        writer.add_chat_template(model.chat_template)


def _tensors(model: Checkpoint) -> list[_Tensor]:
    config = model.config
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = config["num_attention_heads"]
    rotary = {"q_proj": heads, "k_proj": config.get("num_key_value_heads") or heads}
    tensors = []
    for file in model.weights:
        for name, source in _read_index(model.folder / file).items():
            if name.endswith("rotary_emb.inv_freq"):  # llama.cpp computes these.
                continue
            renamed = names.get_name(name, try_suffixes=(".weight", ".bias"))
            if not renamed or source.dtype not in _STORED_AS:
                raise EmbeddedModelError(
                    f"{model.folder / file} holds {name} ({source.dtype}), which Glassdesk cannot "
                    "convert. Use a GGUF build of the model, as in local/OWNER/REPO:FILE.gguf."
                )
            tensors.append(_Tensor(renamed, source, rotary.get(name.split(".")[-2], 0)))
    return tensors


def _read_index(path: Path) -> dict[str, LocalTensor]:
    damaged = EmbeddedModelError(f"{path} is cut short or is not safetensors. Download it again.")
    try:
        tensors = SafetensorsLocal(path).tensors
    except (ValueError, KeyError) as error:
        raise damaged from error
    ends = (tensor.data_range.offset + tensor.data_range.size for tensor in tensors.values())
    if max(ends, default=math.inf) > path.stat().st_size:
        raise damaged
    return tensors


def _encode(tensor: _Tensor) -> NDArray[np.uint8]:
    source, place = tensor.source, tensor.source.data_range
    rows, width = math.prod(source.shape[:-1]), source.shape[-1]
    stored: np.ndarray = np.fromfile(
        place.filename, _STORED_AS[source.dtype], rows * width, offset=place.offset
    )
    if heads := tensor.rotary_heads:
        # transformers pairs value i of a head with i + half; llama.cpp pairs neighbours.
        stored = stored.reshape(heads, 2, source.shape[0] // heads // 2, -1).swapaxes(1, 2)
    stored = stored.reshape(rows, width)

    encoded = np.empty((rows, tensor.byte_shape[-1]), np.uint8)
    step = max(1, _VALUES_AT_ONCE // width)
    for row in range(0, rows, step):
        some = stored[row : row + step]
        # numpy has no bfloat16, which is the upper half of a float32.
        wide = (some.astype(np.uint32) << 16).view(np.float32) if source.dtype == "BF16" else some
        values = wide.astype(np.float32, copy=False)
        encoded[row : row + step] = gguf.quantize(values, tensor.kind).view(np.uint8)
    return encoded

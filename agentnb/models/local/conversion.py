"""A Llama checkpoint as an ONNX graph with 8-bit weights. It is made once, on first use, without torch."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from filelock import FileLock
from huggingface_hub import cached_assets_path
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from agentnb.base.errors import FatalError
from agentnb.base.progress_line import chore
from agentnb.values.codec import digest_text

_VERSION = 1
"""Raise it when the graph changes, so that older conversions are not used."""
_BLOCK = 32
_TYPES = {"BF16": TensorProto.BFLOAT16, "F16": TensorProto.FLOAT16, "F32": TensorProto.FLOAT}


class Shape(NamedTuple):
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    context: int
    epsilon: float
    theta: float

    @classmethod
    def read(cls, path: Path) -> Shape:
        config = json.loads(path.read_bytes())
        if config.get("model_type") != "llama" or config.get("rope_scaling") or config.get("attention_bias"):
            raise FatalError(
                "The embedded runtime runs only models built like SmolLM2. "
                "Serve this one with Ollama, vLLM or llama.cpp, and give Model(name, base_url=)."
            )
        heads = config["num_attention_heads"]
        return cls(
            layers=config["num_hidden_layers"],
            heads=heads,
            kv_heads=config.get("num_key_value_heads", heads),
            head_size=config["hidden_size"] // heads,
            context=config["max_position_embeddings"],
            epsilon=config["rms_norm_eps"],
            theta=config.get("rope_parameters", config)["rope_theta"],
        )


def converted(checkpoint: Path, shape: Shape) -> Path:
    """The ONNX file for `checkpoint`, kept in Hugging Face's cache."""
    status = checkpoint.stat()
    key = digest_text(f"{_VERSION} {checkpoint.resolve()} {status.st_size} {status.st_mtime_ns} {shape}")
    folder = cached_assets_path("agentnb", "onnx") / key
    if not folder.exists():
        with FileLock(f"{folder}.lock"), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            if not folder.exists():
                (draft := Path(scratch, "draft")).mkdir()
                model = _Builder(read_checkpoint(checkpoint), shape).model()
                onnx.save(model, draft / "model.onnx", save_as_external_data=True, location="weights")
                draft.rename(folder)
    return folder / "model.onnx"


def read_checkpoint(path: Path) -> dict[str, NDArray[Any]]:
    """The tensors of a safetensors file, mapped into memory."""
    data = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    header.pop("__metadata__", None)
    return {
        name: data[start:][slice(*entry["data_offsets"])]
        .view(helper.tensor_dtype_to_np_dtype(_TYPES[entry["dtype"]]))
        .reshape(entry["shape"])
        for name, entry in header.items()
    }


class _Builder:
    """The graph reads `tokens` into each layer's keys and values, and gives the `logits` of the next token."""

    def __init__(self, weights: dict[str, NDArray[Any]], shape: Shape) -> None:
        self._weights, self._shape = weights, shape
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        self._model = helper.make_model(helper.make_graph([], "llama", [], []), opset_imports=opsets, ir_version=10)
        self._graph = self._model.graph

    def model(self) -> onnx.ModelProto:
        shape, graph = self._shape, self._graph
        graph.input.append(helper.make_tensor_value_info("tokens", TensorProto.INT64, [1, "new"]))
        graph.input.append(helper.make_tensor_value_info("last", TensorProto.INT32, [1]))
        graph.input.append(helper.make_tensor_value_info("total", TensorProto.INT32, [1]))
        angles = np.outer(
            np.arange(shape.context), shape.theta ** -(np.arange(0, shape.head_size, 2) / shape.head_size)
        )
        rotation = [self._constant(wave(angles).astype(np.float32)) for wave in (np.cos, np.sin)]

        embeddings = self._weights["model.embed_tokens.weight"]
        state = self._op("Cast", self._op("Gather", self._constant(embeddings), "tokens"), to=TensorProto.FLOAT)
        with chore("preparing the embedded model, once") as tell:
            for layer in range(shape.layers):
                tell(f"{layer / shape.layers:.0%}")
                state = self._op("Add", state, self._attention(state, layer, rotation))
                state = self._op("Add", state, self._feed_forward(state, f"model.layers.{layer}"))
        final = self._op("Gather", state, self._constant(np.array([-1], np.int64)), axis=1)
        logits = self._linear(self._norm(final, "model.norm"), self._weights.get("lm_head.weight", embeddings))
        graph.node.append(helper.make_node("Identity", [logits], ["logits"]))
        graph.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1, len(embeddings)]))
        return self._model

    def _attention(self, state: str, layer: int, rotation: list[str]) -> str:
        shape, prefix = self._shape, f"model.layers.{layer}"
        packed = np.concatenate([self._weights[f"{prefix}.self_attn.{part}_proj.weight"] for part in "qkv"])
        projected = self._linear(self._norm(state, f"{prefix}.input_layernorm"), packed)
        past, present = ([f"{tense}.{2 * layer + half}" for half in (0, 1)] for tense in ("past", "present"))
        sizes: list[int | str] = [1, shape.kv_heads, "context", shape.head_size]
        self._graph.input.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, sizes) for name in past)
        self._graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, sizes) for name in present)
        attention = helper.make_node(
            "GroupQueryAttention",
            [projected, "", "", *past, "last", "total", *rotation],
            [attended := f"attended.{layer}", *present],
            domain="com.microsoft",
            num_heads=shape.heads,
            kv_num_heads=shape.kv_heads,
            do_rotary=1,
        )
        self._graph.node.append(attention)
        return self._linear(attended, self._weights[f"{prefix}.self_attn.o_proj.weight"])

    def _feed_forward(self, state: str, prefix: str) -> str:
        normed = self._norm(state, f"{prefix}.post_attention_layernorm")
        gate, up = (self._linear(normed, self._weights[f"{prefix}.mlp.{part}_proj.weight"]) for part in ("gate", "up"))
        gated = self._op("Mul", self._op("Mul", gate, self._op("Sigmoid", gate)), up)
        return self._linear(gated, self._weights[f"{prefix}.mlp.down_proj.weight"])

    def _norm(self, state: str, name: str) -> str:
        scale = self._constant(self._weights[f"{name}.weight"].astype(np.float32))
        return self._op("SimplifiedLayerNormalization", state, scale, epsilon=self._shape.epsilon)

    def _linear(self, state: str, weight: NDArray[Any]) -> str:
        rows, columns = weight.shape
        blocks = weight.astype(np.float32).reshape(rows, -1, _BLOCK)
        scales = np.maximum(np.abs(blocks).max(axis=2, keepdims=True), 1e-12) / 127
        stored = self._constant((np.rint(blocks / scales) + 128).astype(np.uint8)), self._constant(scales.ravel())
        settings = {"K": columns, "N": rows, "bits": 8, "block_size": _BLOCK, "accuracy_level": 4}
        return self._op("MatMulNBits", state, *stored, domain="com.microsoft", **settings)

    def _op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}.{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"constant.{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

"""The embedded models: SmolLM2 for chat and MiniLM for embeddings, both on onnxruntime."""

from __future__ import annotations

import threading
from functools import cache
from typing import TYPE_CHECKING

from agentnb.models.local import runtime
from agentnb.models.model import Model

if TYPE_CHECKING:
    from agentnb.models.local.chat import Chat
    from agentnb.models.local.encoder import Encoder

EMBEDDINGS = "Xenova/all-MiniLM-L6-v2"
DEFAULT = "360m"
SIZES = {
    "135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
ENCODER_NEEDS = ("huggingface_hub", "onnxruntime", "tokenizers")
_loading = threading.Lock()


def connect(model: Model) -> Chat:
    """The backend for `local` or `local:<x>`, where x is a size, a Hugging Face repository or a folder."""
    which = model.name.partition(":")[2] or DEFAULT
    with _loading:
        return _chat(SIZES.get(which.lower(), which))


def load_encoder(source: str) -> Encoder:
    """The embedding model in a Hugging Face repository or a folder."""
    with _loading:
        return _encoder(source)


@cache
def _chat(source: str) -> Chat:
    runtime.require_all(*ENCODER_NEEDS, "llguidance", "onnx")
    from agentnb.models.local.chat import Chat

    return Chat(source)


@cache
def _encoder(source: str) -> Encoder:
    runtime.require_all(*ENCODER_NEEDS)
    from agentnb.models.local.encoder import Encoder

    return Encoder(source)

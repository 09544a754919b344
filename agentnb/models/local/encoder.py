"""Embeddings from a sentence-transformers model in ONNX form."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from agentnb.models.local.runtime import model_file, open_session

_MOST_TOKENS = 256
_BATCH = 16


class Encoder:
    def __init__(self, source: str) -> None:
        self._tokenizer = Tokenizer.from_file(str(model_file(source, "tokenizer.json")))
        self._tokenizer.enable_truncation(_MOST_TOKENS)
        self._tokenizer.enable_padding()
        # Not the quantised file: with that, a text's vector depends on its batch.
        self._session = open_session(model_file(source, "onnx/model.onnx"))

    def embed(self, texts: list[str]) -> NDArray[np.float32]:
        # Texts of like length go together, so that little time is spent on padding.
        order = np.argsort([len(self._tokenizer.encode(text).ids) for text in texts], kind="stable")
        batches = ([texts[n] for n in order[start : start + _BATCH]] for start in range(0, len(texts), _BATCH))
        return np.concatenate([self._batch(batch) for batch in batches])[np.argsort(order)]

    def _batch(self, texts: list[str]) -> NDArray[np.float32]:
        encoded = self._tokenizer.encode_batch(texts)
        tokens = np.array([each.ids for each in encoded], np.int64)
        mask = np.array([each.attention_mask for each in encoded], np.int64)
        known = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}
        states = self._session.run(None, {each.name: known[each.name] for each in self._session.get_inputs()})[0]
        means: NDArray[np.float32] = states.mean(axis=1, where=mask[:, :, None] > 0)
        return means

"""The text in a picture, through RapidOCR and the models in its wheel."""

from __future__ import annotations

import math
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

from agentnb.base.errors import FatalError, require
from agentnb.documents import layout
from agentnb.documents.layout import Piece

SIDE = 2000
"""Pixels. RapidOCR scales a larger picture down to this."""


def is_installed() -> bool:
    return find_spec("rapidocr") is not None


@cache
def _engine() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read on import.
    require("onnxruntime", "ocr").disable_telemetry_events()
    rapidocr = require("rapidocr", "ocr")
    # Each file has a core, and a model that is not named by its path would be downloaded.
    settings: dict[str, Any] = {"Global.log_level": "critical", "EngineConfig.onnxruntime.intra_op_num_threads": 1}
    for step in ("Det", "Cls", "Rec"):
        if not (found := sorted(Path(str(rapidocr.__file__)).with_name("models").glob(f"*_{step.lower()}_*.onnx"))):
            raise FatalError("This rapidocr came without its models. Install it again.")
        settings[f"{step}.model_path"] = str(found[0])
    return rapidocr.RapidOCR(params=settings)


def text_in(picture: Any) -> str:
    found = _engine()(picture)
    if not found.txts:
        return ""
    boxes = [[complex(*corner) for corner in box] for box in found.boxes.tolist()]
    # On a page that lay askew, the ends of a line are at different heights.
    longest = sorted((box[1] - box[0] for box in boxes), key=abs)[len(boxes) * 2 // 3 :]
    slant = median(math.atan2(edge.imag, edge.real) for edge in longest)
    turn = complex(math.cos(slant), -math.sin(slant))
    return layout.text_of([_piece(text, [c * turn for c in box]) for text, box in zip(found.txts, boxes, strict=True)])


def _piece(text: str, corners: list[complex]) -> Piece:
    across, down = sorted(corner.real for corner in corners), sorted(corner.imag for corner in corners)
    return Piece(text, across[0], (down[0] + down[1]) / 2, across[-1], (down[2] + down[3]) / 2)

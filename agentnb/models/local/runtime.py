"""What the embedded models share: their files, and a quiet onnxruntime."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Any

from agentnb.base.errors import FatalError, brief, require
from agentnb.base.progress_line import chore

_MOST_THREADS = 8


def require_all(*modules: str) -> None:
    # Both libraries read these when they are imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Its threads would print a warning at every fork.
    for module in modules:
        require(module, "local")


def model_file(source: str, name: str) -> Path:
    """A file of a folder or of a Hugging Face repository. Once it is downloaded, no connection is made."""
    import httpx2
    from huggingface_hub import try_to_load_from_cache

    if (folder := Path(source).expanduser()).is_dir():
        if not (folder / name).is_file():
            raise FatalError(f"The model's folder {folder} has no {name}.")
        return folder / name
    if source.count("/") != 1 or source.startswith((".", "/", "~")):
        raise FatalError(
            f"There is no embedded model {source!r}. After 'local:' comes a size (135m or 360m), "
            "a Hugging Face repository (owner/name) or an existing folder."
        )
    try:
        cached = try_to_load_from_cache(source, name)
        return Path(cached if isinstance(cached, str) else _download(source, name))
    except (OSError, ValueError, httpx2.HTTPError) as error:
        raise FatalError(
            f"Cannot download {name} of {source} from Hugging Face: {brief(error, 160)} "
            "Check the name and the connection, or copy the files to a folder and use the model 'local:<folder>'."
        ) from None


def _download(source: str, name: str) -> str:
    from huggingface_hub import hf_hub_download
    from tqdm import tqdm

    class Told(tqdm):  # type: ignore[type-arg]
        """The library's own bars are widgets, which a saved notebook shows as errors."""

        def __init__(self, **options: Any) -> None:
            options["file"] = io.StringIO()
            super().__init__(**options)

        def display(self, *_: Any, **__: Any) -> None:
            tell(f"{self.n / 1e6:,.0f}" + (f" of {self.total / 1e6:,.0f} MB" if self.total else " MB"))

    with chore(f"downloading {source}, once") as tell:
        return hf_hub_download(source, name, tqdm_class=Told)


def open_session(path: Path) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # In case the user imported it first.
    options = onnxruntime.SessionOptions()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    options.intra_op_num_threads = min(cores or 1, _MOST_THREADS)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4  # Errors are raised anyway, and a stop would be logged as one.
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

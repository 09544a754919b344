"""`--lock`: one run of a graph at a time. The system frees the lock when its process ends, however it does."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout
from typer import Exit as Done

from agentnb.base.errors import StoreError
from agentnb.cli.terminal import Exit, say
from agentnb.store.database import default_home
from agentnb.values.codec import digest_text


@contextmanager
def alone(graph: str, wanted: bool) -> Iterator[None]:
    lock = FileLock(default_home() / "locks" / f"graph-{digest_text(graph)[:16]}.lock", timeout=0)
    try:
        if wanted:
            lock.acquire()
    except Timeout:
        say(f"Another run of {graph!r} holds the lock, so this one does nothing.")
        raise Done(Exit.LOCKED) from None
    except OSError as error:
        raise StoreError(f"The lock {lock.lock_file} cannot be taken: {error.strerror}. Check AGENTNB_HOME.") from None
    try:
        yield
    finally:
        lock.release()

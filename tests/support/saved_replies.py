"""What the embedded model said when a tutorial was saved.

Its words depend on the processor, so only with these can a tutorial's outputs be compared on another machine.
A request that is not among them goes to the model.
"""

import asyncio
import hashlib
import json
from collections import defaultdict
from itertools import cycle
from pathlib import Path

from agentnb.models import local
from agentnb.models.backend import Reply

_connect = local.connect


def _key(model, request):
    return hashlib.sha256(json.dumps([model.name, request], sort_keys=True).encode()).hexdigest()[:16]


def record(file):
    class Recording:
        def __init__(self, model):
            self._model, self._chat = model, _connect(model)

        async def complete(self, request, on_text):
            reply = await self._chat.complete(request, on_text)
            said = {name: each for name, each in reply._asdict().items() if each or name == "text"}
            with Path(file).open("a", encoding="utf-8") as lines:
                print(json.dumps({"request": _key(self._model, request), **said}), file=lines)
            return reply

    local.connect = Recording


def replay(file):
    saved = defaultdict(list)
    for said in map(json.loads, Path(file).read_text("utf-8").splitlines()):
        saved[said.pop("request")].append(Reply(**said))
    turns = {key: cycle(replies) for key, replies in saved.items()}  # Samples of one request differ.

    class Replaying:
        def __init__(self, model):
            self._model = model

        async def complete(self, request, on_text):
            if replies := turns.get(_key(self._model, request)):
                return next(replies)
            return await (await asyncio.to_thread(_connect, self._model)).complete(request, on_text)

    local.connect = Replaying

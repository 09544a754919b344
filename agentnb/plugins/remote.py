"""What plugins have in common whose operations somebody else describes."""

from __future__ import annotations

from pydantic import Field

from agentnb.plugins.auth import ApiKey, Basic, OAuth
from agentnb.plugins.plugin import Plugin, ToolNames


class Remote(Plugin):
    sign_ins = (ApiKey, Basic, OAuth)

    read_only: bool | ToolNames = Field(
        default=False, description="Operations that change nothing though they do not say so, such as a search by POST."
    )

    def only_reads(self, operation: str) -> bool:
        return self.read_only if isinstance(self.read_only, bool) else operation in self.read_only

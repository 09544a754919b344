"""Bounds, well above real use, past which input is refused. docs/limits.md lists them."""

NODES = 50_000
SUBGRAPH_DEPTH = 20
RENDERED_CHARACTERS = 50_000_000
RENDER_SECONDS = 10
PRINTED_CHARACTERS = 100_000
CARRIED_CHARACTERS = 100_000

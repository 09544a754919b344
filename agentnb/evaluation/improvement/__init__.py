"""`graph.improve`: examples and a better prompt, searched for on `dev` and proved on `test`."""

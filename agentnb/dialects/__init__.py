"""Other ways to write a workflow. Each gives an ordinary `Graph`."""

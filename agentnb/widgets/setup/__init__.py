"""The setup panel: a graph's tags, its agents' plugins, and signing in to those."""

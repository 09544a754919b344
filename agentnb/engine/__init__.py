"""Runs a plan: one path for running, stepping, resuming, maps, loops and subgraphs."""

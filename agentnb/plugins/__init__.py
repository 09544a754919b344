"""Agents, the tools that they call, and signing in to those tools."""

"""Workflows as files."""

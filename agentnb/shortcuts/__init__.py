"""Answering most rows of a map without its model, and proving by an audit that the model would agree."""

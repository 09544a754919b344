"""Vector memory: text kept in named collections, and found again by its meaning."""

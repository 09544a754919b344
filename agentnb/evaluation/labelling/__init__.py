"""Labels: what people said the right answers are. They score a node, and never change a run."""

"""Pure definitions: what a workflow is, what it means, and what a run of it records."""

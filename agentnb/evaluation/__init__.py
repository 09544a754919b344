"""Whether an edit helped and what it will cost: scores, comparisons, sweeps, estimates, pins and replays."""

"""Ten topics of Banking77, which PolyAI labelled (Casanueva et al., 2020; CC BY 4.0)."""

from pathlib import Path

import pandas as pd

QUESTION = "Which topic is this message about?"
DEV_EACH, TEST_EACH = 5, 10


def labelled(folder):
    """`text`, `topic` and `_part`. The topics are every eighth by name, so that nobody picked easy ones."""
    parts = []
    for part, file, each in (("dev", "train.csv", DEV_EACH), ("test", "test.csv", TEST_EACH)):
        table = pd.read_csv(Path(folder) / file).rename(columns={"category": "topic"})
        table["topic"] = table["topic"].str.lower().str.replace("_", " ")
        table = table[table["topic"].isin(sorted(set(table["topic"]))[::8])]
        parts.append(table.groupby("topic").sample(each, random_state=0).assign(_part=part))
    return pd.concat(parts).sample(frac=1, random_state=0).reset_index(drop=True)

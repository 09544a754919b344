"""`Pairs` on two long lists of made-up short texts: its time, its memory, and its recall against an exact search.

python -m benchmarks.pairs [ROWS]
"""

import random
import re
import string
import sys
import time
from pydoc_data.topics import topics

import numpy as np
import pandas as pd

from agentnb import Graph, Pairs
from agentnb.memory.likeness import folded
from benchmarks.measuring import empty_folder
from benchmarks.million import peak_bytes

K, CHECKED = 5, 1000
PROSE = re.findall(r"[a-z]+", " ".join(topics.values()).lower())
"""Python's manual, so that words and trigrams are as uneven as those of English."""
WORDS = sorted({word for word in PROSE if len(word) > 3})


def made_up(chance):
    """A product, a firm with its address, or a phrase."""

    def name():
        return (chance.choice(WORDS)[:4] + chance.choice(WORDS)[-4:]).title()

    match chance.randrange(3):
        case 0:
            code = "".join(chance.choices(string.ascii_uppercase, k=2)) + f"-{chance.randrange(10_000)}"
            colour = chance.choice(["black", "white", "silver", "red"])
            return " ".join([chance.choice(WORDS[::20]).title(), *chance.choices(WORDS[::3], k=3), code, colour])
        case 1:
            form, road = chance.choice(["Ltd", "Inc.", "GmbH", "& Co"]), chance.choice(["Street", "Road", "Avenue"])
            return f"{name()} {form}, {chance.randrange(200)} {name()} {road}, {chance.choice(WORDS[::9]).title()}"
        case _:
            return " ".join(chance.choices(PROSE, k=chance.randint(6, 14)))


def retyped(text, chance):
    """With a word left out, two swapped, and two letters wrong."""
    words = text.split()
    words.pop(chance.randrange(len(words)))
    at = chance.randrange(len(words) - 1)
    words[at], words[at + 1] = words[at + 1], words[at]
    letters = list(" ".join(words))
    for at in chance.sample(range(len(letters)), 2):
        letters[at] = chance.choice(string.ascii_lowercase)
    return "".join(letters)


def lists(rows):
    """Half of the right one is retyped from the left row of the same id."""
    chance = random.Random(0)
    left = [made_up(chance) for _ in range(rows)]
    right = [retyped(text, chance) if at % 2 else made_up(chance) for at, text in enumerate(left)]
    return left, right


def exact_scores(left, right, rows):
    """The `K` highest of each of these left rows, by scikit-learn."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    def trigrams(text):
        return [text[at : at + 3] for at in range(len(text) - 2)]

    vectors = TfidfVectorizer(analyzer=trigrams, sublinear_tf=True).fit_transform(folded(left + right))
    others = vectors[len(left) :].T.tocsr()
    return np.array([-np.sort(-(vectors[row] @ others).data)[:K] for row in rows])


def main(rows):
    left, right = lists(rows)
    tables = {name: pd.DataFrame({"id": range(rows), "text": each}) for name, each in (("a", left), ("b", right))}
    with empty_folder():
        wall, cpu = time.perf_counter(), time.process_time()
        pairs = Graph().add(Pairs(name="pairs", left="a", right="b", on="text", k=K)).run(tables)["pairs"]
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{rows:,} by {rows:,} texts, of {np.mean(list(map(len, left))):.0f} characters on average")
    print(f"  {wall:.0f} s, {cpu:.0f} s of CPU, {peak_bytes() / 1e6:,.0f} MB at most")
    print(f"  retyped rows found: {(pairs.left_id == pairs.right_id)[pairs.left_id % 2 == 1].sum() / (rows // 2):.2%}")

    checked = random.Random(1).sample(range(rows), min(CHECKED, rows))
    ours, exact = pairs.similarity.to_numpy().reshape(rows, K)[checked], exact_scores(left, right, checked)
    for count in (1, K):  # By score, since of rows that tie any is as good.
        recall = (ours[:, :count] >= exact[:, count - 1 : count] - 1e-4).mean()
        print(f"  recall of an exact search's best {count}, on {len(checked):,} rows: {recall:.2%}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)

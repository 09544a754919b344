import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from agentnb import LLM, AgentnbWarning, Graph, GraphError, Pairs, RunFailed
from agentnb.memory.likeness import Letters, folded, nearest

SHARED = Path(__file__).parents[3] / "shared"
OURS = pd.DataFrame({"id": [1, 2], "name": ["Café Müller GmbH", "Panasonic KX-TG63"]})
THEIRS = pd.DataFrame({"sku": ["a", "b", "c"], "name": ["panasonic kxtg63 phone", "CAFE MULLER GMBH", "Sony"]})


def paired(left, right=None, on="name", **options):
    sides = {"left": left} | ({} if right is None else {"right": right})
    return Graph().add(Pairs(name="pairs", on=on, **{side: side for side in sides}, **options)).run(sides)["pairs"]


def test_each_left_row_gets_its_candidates_best_first():
    pairs = paired(OURS, THEIRS, k=2)

    assert pairs.columns.tolist() == ["left_id", "left_name", "right_sku", "right_name", "similarity"]
    assert (pairs.left_id.tolist(), pairs.right_sku[::2].tolist()) == ([1, 1, 2, 2], ["b", "a"])
    assert pairs.similarity[0] == 1 > pairs.similarity[2] > 0.5 > pairs.similarity[3]
    assert len(paired(OURS, THEIRS, k=50)) == 6


def test_similarity_and_choice_are_those_of_an_exact_search():
    chance = random.Random(0)
    left, right = (
        ["".join(chance.choices("abcdé 語", k=chance.randint(4, 30))) + "x" for _ in range(n)] for n in (60, 2100)
    )
    vectors = TfidfVectorizer(
        analyzer=lambda text: [text[at : at + 3] for at in range(len(text) - 2)], sublinear_tf=True
    )
    vectors = vectors.fit_transform(folded(left + right))
    exact = (vectors[:60] @ vectors[60:].T).toarray()

    found = nearest([Letters(left, right)], range(60), 3, len(right), within=False)

    assert [score for _, _, score in found] == pytest.approx([exact[one, other] for one, other, _ in found], abs=1e-4)
    assert [score for _, _, score in found] == pytest.approx(-np.sort(-exact)[:, :3].ravel(), abs=1e-4)


def test_a_search_that_may_visit_little_goes_by_the_rarest_trigrams():
    right = [f"the same long words in every row {n:03}x{n:03}" for n in range(900)]
    found = nearest([Letters(["words in every row 777x777"], right, visits=50)], range(1), 1, 900, within=False)
    assert found[0][1] == 777


def test_five_candidates_hold_98_percent_of_the_true_matches_of_abt_buy():
    if not SHARED.exists():
        pytest.skip("The shared data is absent.")
    abt, buy, true = (pd.read_csv(SHARED / "data" / "products" / f"{name}.csv") for name in ("abt", "buy", "matches"))
    pairs = paired(abt, buy)
    assert len(pairs) == 5 * len(abt)
    assert len(pairs.merge(true, left_on=["left_id", "right_id"], right_on=["abt_id", "buy_id"])) >= 0.98 * len(true)


def test_within_one_table_two_rows_are_paired_once_however_it_is_sorted(server):
    table = pd.DataFrame(
        {"id": [10, 2, 3, 4, 5], "name": ["Acme Ltd", "Bolt & Co", "ACME Ltd.", "Bolt and Co", "Acme Ltd"]}
    )
    graph = Graph().add(
        Pairs(name="pairs", left="firms", on="name", k=1),
        LLM(name="same", for_each="pairs", prompt="{{ item.left_id }} and {{ item.right_id }}?"),
    )
    assert graph.estimate({"firms": table}).calls.sum() == 3

    for each in (table, table[::-1]):
        graph.run({"firms": each})

    assert sorted(server.prompts) == ["2 and 4?", "3 and 10?", "3 and 5?"]


@pytest.mark.parametrize("on", ["name=title, zip", {"name": "title", "zip": "zip"}])
def test_several_columns_are_compared_under_their_own_names(on):
    left = pd.DataFrame({"name": ["Bakery"], "zip": [10115]})
    right = pd.DataFrame({"title": ["Bakery"] * 3, "zip": [80331, None, 10115]})
    assert paired(left, right, on, k=1)[["right_zip", "similarity"]].values.tolist() == [[10115, 1]]


def test_lists_and_the_shortest_texts_can_be_paired():
    pairs = paired(["a", "李", "?"], pd.Series(["李", "!", "A"]), on="text", k=1)
    assert pairs.right_text.tolist() == ["A", "李", "!"]


def test_rows_with_no_text_are_left_out_with_a_warning():
    with pytest.warns(AgentnbWarning, match=r"left out 2 of 3 rows of 'right' \(0, 2\)"):
        assert paired(OURS, THEIRS.assign(name=[None, "Sony", " "])).right_sku.tolist() == ["b", "b"]


@pytest.mark.parametrize("sides", [(OURS[:0], THEIRS), (OURS, THEIRS[:0]), (OURS[:1],)])
def test_too_few_rows_give_an_empty_table(sides):
    assert paired(*sides).shape == (0, 5)


@pytest.mark.parametrize("nothing", [[], pd.DataFrame()], ids=["list", "table"])
def test_a_side_with_no_records_needs_no_columns(nothing):
    assert paired(OURS, nothing, on="id, name").empty


def test_a_missing_column_is_named():
    with pytest.raises(RunFailed, match=r"'right' has no column 'id' to compare.*on='id=other'"):
        paired(OURS, THEIRS, on="id")
    with pytest.raises(GraphError, match="at least one column"):
        paired(OURS, on=[])


@pytest.mark.slow
def test_meaning_finds_a_paraphrase_and_both_is_the_mean():
    sides = ["sofa"], ["couch", "soft drink", "bicycle"]
    letters, meaning, both = (
        paired(*sides, by=by).set_index("right_name").similarity for by in ("letters", "meaning", "both")
    )

    assert (letters.idxmax(), meaning.idxmax()) == ("soft drink", "couch")
    assert both.to_dict() == pytest.approx(((letters + meaning) / 2).to_dict(), abs=2e-4)

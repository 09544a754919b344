"""The property that every database must show: a value arrives as it was, wherever it stands."""

from hypothesis import strategies as st

from agentnb.tables.sql.values import Query

_AWKWARD = ["'", '"', "`", "\\", "--", "/*", "*/", ";", "\n", "\r", "$$", "%s", ":a", "?", "$1", "{{ x }}", "\xa0", ")"]
TEXTS = st.lists(st.sampled_from(_AWKWARD) | st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=3)).map(
    "".join
)
# SQLite's own parsing of floats is off in the last digit at extreme exponents.
SCALARS = (
    st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.floats(-1e9, 1e9, width=32).map(lambda x: round(x, 6))
)


def check_round_trips(fetch, dialect, text, scalar):
    places = {
        "{{ t }}": text,
        "'{{ t }}'": text,
        "'it''s {{ t }}{{ t }}%'": f"it's {text}{text}%",
        "1 /* {{ t }} */ -- {{ t }}\n": 1,
        "case when 'x' in {{ [t, 'x'] }} then{{ t }}else{{ t }}end": text,
        "{{ s }}": scalar,
    }
    if dialect != "sqlite":
        places |= {r"E'\t{{ t }}'": f"\t{text}", "2 /* /* */ {{ t }} */": 2}
    if type(scalar) is int:
        places["0-{{ s }}"] = -scalar
    sql = Query("select " + ", ".join(places)).sql({"t": text, "s": scalar}, dialect)
    assert [list(row) for row in fetch(sql)] == [list(places.values())]

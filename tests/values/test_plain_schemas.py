import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentnb import GraphError
from agentnb.values.plain_schemas import faults, is_plain
from agentnb.values.schemas import check_schema, mismatch, validator_for

names = st.sampled_from("abc")
scalars = st.sampled_from([None, True, False, 0, 1, 1.0, 2.5, "", "a", "2024", "2024-02-29", "2023-02-29", "20240229"])
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner), max_leaves=5)
leaves = {
    "type": st.sampled_from(["string", "boolean", "number", "integer", "array", "object", "null"]),
    "enum": st.lists(scalars, max_size=3),
    "required": st.lists(names, unique=True),
    "additionalProperties": st.booleans(),
    "pattern": st.just(r"^\d+$"),
    "format": st.just("date"),
}
schemas = st.recursive(
    st.fixed_dictionaries({}, optional=leaves),
    lambda inner: st.fixed_dictionaries(
        {},
        optional=leaves
        | {
            "items": inner,
            "properties": st.dictionaries(names, inner),
            "anyOf": st.lists(inner, min_size=1, max_size=2),
        },
    ),
    max_leaves=4,
)


@settings(max_examples=60, deadline=None, database=None)
@given(schemas, st.lists(values, min_size=4, max_size=4))
def test_the_reasons_are_word_for_word_those_of_jsonschema(schema, tried):
    assert is_plain(schema)
    for value in tried:
        errors = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker(["date"])).iter_errors(
            value
        )
        assert list(faults(schema, value)) == [(tuple(error.path), error.message) for error in errors]


@pytest.mark.parametrize(
    "schema", [{"type": "text"}, {"required": ["a", "a"]}, {"anyOf": []}, {"pattern": "("}, {"items": {"enum": "a"}}]
)
def test_a_wrong_schema_is_still_refused(schema):
    with pytest.raises(GraphError, match="not a valid JSON Schema"):
        check_schema(schema)


def test_any_other_keyword_is_still_checked():
    assert mismatch(validator_for({"items": {"minimum": 2}}), [3, 1]) == "1: 1 is less than the minimum of 2"


@pytest.mark.parametrize("schema", [{"format": "date"}, {"format": "date", "minLength": 1}])
def test_a_date_is_a_real_one(schema):
    assert mismatch(validator_for(schema), "2024-02-29") is None
    assert mismatch(validator_for(schema), "2023-02-29") == "'2023-02-29' is not a 'date'"

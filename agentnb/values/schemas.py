"""JSON Schema checks, with short reasons and no network."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any

from agentnb.base.errors import GraphError, brief
from agentnb.values.plain_schemas import Place, faults, is_plain

Schema = dict[str, Any]
Validator = Callable[[Any], Iterable[tuple[Place, str]]]
"""Gives each place at which a value does not fit, with the reason."""


def check_schema(schema: Schema) -> Schema:
    if is_plain(schema):
        return schema
    import jsonschema

    try:
        _draft_of(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        raise GraphError(f"not a valid JSON Schema: {brief(error.message)}.") from None
    return schema


def validator_for(schema: Schema) -> Validator:
    if is_plain(schema):
        return partial(faults, schema)
    import jsonschema
    import referencing

    dates = jsonschema.FormatChecker(["date"])
    # An empty registry keeps a `$ref` from being fetched.
    return partial(_faults, _draft_of(schema)(schema, registry=referencing.Registry(), format_checker=dates))


def mismatch(validator: Validator, value: Any) -> str | None:
    """Why `value` does not fit, or `None` if it does."""
    reasons = (f"{'.'.join(map(str, place))}: {brief(why, 200)}".removeprefix(": ") for place, why in validator(value))
    return "; ".join(islice(reasons, 5)) or None


def _draft_of(schema: Schema) -> Any:
    import jsonschema

    return jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)


def _faults(validator: Any, value: Any) -> Iterable[tuple[Place, str]]:
    return ((tuple(error.path), error.message) for error in validator.iter_errors(value))

"""Say what a stored value may be."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np


class Rule(NamedTuple):
    """A test of one value, and its wording in an error."""

    text: str
    accepts: Callable[[Any], bool]


def instance(*types: type) -> Rule:
    """Accept exactly these types."""
    return Rule(" or ".join(t.__name__ for t in types), lambda v: type(v) in types)


def one_of(*choices: str) -> Rule:
    """Accept these strings."""
    return Rule(f"one of {list(choices)}", lambda v: type(v) is str and v in choices)


def either(first: Rule, second: Rule) -> Rule:
    """Accept what one of two rules does."""
    text = f"{first.text} or {second.text}"
    return Rule(text, lambda v: first.accepts(v) or second.accepts(v))


def optional(rule: Rule) -> Rule:
    """Accept null as well."""
    return either(rule, Rule("null", lambda v: v is None))


def list_of(rule: Rule) -> Rule:
    """Accept a list whose items all pass."""
    text = f"a list, each item {rule.text}"
    return Rule(text, lambda v: type(v) is list and all(map(rule.accepts, v)))


def array(text: str, dtypes: tuple[str, ...] = (), ndim: int = 1) -> Rule:
    """Accept finite arrays of some dtypes, or of any."""

    def accepts(v: object) -> bool:
        if not isinstance(v, np.ndarray) or v.ndim != ndim:
            return False
        finite = v.dtype.kind != "f" or bool(np.isfinite(v).all())
        return finite and (not dtypes or v.dtype.name in dtypes)

    return Rule(f"a {ndim}-D array of {text}", accepts)


def floats(ndim: int = 1) -> Rule:
    """Accept arrays of finite doubles."""
    return array("finite float64", ("float64",), ndim)


ANYTHING = Rule("anything", lambda _: True)
INTEGER = Rule("a 64-bit integer", lambda v: type(v) is int and abs(v) < 2**63)
NUMBER = either(
    Rule("a finite number", lambda v: type(v) is float and math.isfinite(v)), INTEGER
)
COLUMN = instance(str, int)
INTEGERS = array("int32 or int64", ("int32", "int64"))


def check_keys(found: object, keys: Collection[str], owner: str) -> None:
    """Require an object with exactly these keys."""
    if not isinstance(found, dict):
        raise ValueError(f"{owner} must be an object.")
    if missing := [key for key in keys if key not in found]:
        raise ValueError(f"{owner} lacks the key {missing[0]!r}.")
    if unknown := [key for key in found if key not in keys]:
        raise ValueError(f"{owner} has the unknown key {unknown[0][:80]!r}.")


def check_values(found: Any, rules: Mapping[str, Rule], owner: str) -> None:
    """Require an object whose values pass their rules."""
    check_keys(found, rules, owner)
    for key, rule in rules.items():
        if not rule.accepts(found[key]):
            raise ValueError(f"{key!r} of {owner} must be {rule.text}.")

"""From the records of format 2 to those of format 3.

Each function takes a record's old fields and returns its new ones, with the key "@" if the tag
changes too. The records inside it have been upgraded already.
"""

from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]


def _design(fields: Fields) -> Fields:
    """A keyword's column was known by its name in messages, where several had commas between."""
    constants = fields.pop("constants", {})
    keywords = {
        keyword: {
            "@": "keyword",
            "columns": name.split(", ") if keyword == "groups" else [name],
            "stand_in": keyword,
            "number": constants.get(keyword),
        }
        for keyword, name in fields["sources"].items()
        if not (keyword == "variance" and fields.get("covariance"))
    }
    return {**fields, "keywords": keywords}


def _scope(fields: Fields) -> Fields:
    """A polynomial or a spline kept formulaic's own state."""
    transforms = dict(fields["transforms"])
    for call, state in transforms.items():
        if (name := call.partition("(")[0]) in fields["functions"]:
            continue
        if name == "poly" and state:
            centres, squares = (
                [state[key][k] for k in sorted(state[key])] for key in ("alpha", "norms2")
            )
            transforms[call] = {"centres": centres, "squares": squares}
        elif name in ("bs", "cr", "cs", "cc"):
            transforms[call] = {key: state[key] for key in ("knots", "constraints") if key in state}
    return {**fields, "transforms": transforms}


UPGRADES: dict[str, Callable[[Fields], Fields]] = {"design": _design, "scope": _scope}

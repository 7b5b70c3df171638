"""The chain of migrations, and its first: from the records of format 1 to those of format 2.

To change a record, write a function of its old fields under ``@upgrades(tag)``. It returns the new
fields, with the key "@" if the tag changes too. The records inside it have been upgraded already.
"""

import ast
import datetime
import functools
import pickle
import re
import zoneinfo
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ebglm.design.expressions import Expression, parse_expression
from ebglm.normal.earlier_prior import EarlierPrior
from ebglm.storage import flatten, foreign, format_2, format_2_fits, map_records

Fields = dict[str, Any]
_Upgrade = Callable[[Fields], Fields]
_UPGRADES: dict[str, _Upgrade] = {}


def upgrades(tag: str) -> Callable[[_Upgrade], _Upgrade]:
    """Register the upgrade of the records that format 1 kept under a tag."""
    return lambda upgrade: _UPGRADES.setdefault(tag, upgrade)


def _upgraded(changes: dict[str, _Upgrade], value: object) -> object:
    return map_records(value, lambda tag, fields: {"@": tag, **changes.get(tag, dict)(fields)})


def _with_earlier_prior(fields: Fields) -> Fields:
    earlier = EarlierPrior(fields.pop("stepped_share", False))
    if fields.get("prior", "normal") == "normal" or fields.get("choice"):
        return fields
    return fields | {"choice": earlier}


# Format 4 adds records, and fields with defaults. These ones keep the answers that a file had.
_FORMAT_3: dict[str, _Upgrade] = {
    "moderated-errors": lambda fields: fields | {"serial": []},
    "normal-fit": _with_earlier_prior,
    "mixed-fit": _with_earlier_prior,
}

# MIGRATIONS[n] turns a plain value of format n into one of format n + 1.
MIGRATIONS: dict[int, Callable[[object], object]] = {
    1: functools.partial(_upgraded, _UPGRADES),
    2: functools.partial(_upgraded, format_2.UPGRADES | format_2_fits.UPGRADES),
    3: functools.partial(_upgraded, _FORMAT_3),
    4: lambda value: value,  # format 5 adds a field with a default
}


class Reader(pickle.Unpickler):
    """Format 1 may name the time zones of pytz, which pandas 3 no longer installs."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("pytz", "_p"):
            return lambda zone, *_: zoneinfo.ZoneInfo(zone)
        if (module, name) == ("pytz", "_UTC"):
            return lambda: datetime.UTC
        return super().find_class(module, name)


@upgrades("index")
def _index(fields: Fields) -> Fields:
    """One tag served every kind of index, and dates were pandas' own objects."""
    if "levels" in fields:
        return {"@": "multi-index", **fields}
    if "categories" in fields:
        return {"@": "categorical-index", "codes": fields.pop("data"), **fields}
    return flatten(foreign.BUILDERS["index"](**fields))


@upgrades("variance-options")
def _variance_options(fields: Fields) -> Fields:
    """The link was statsmodels' own object."""
    return {**fields, "link": flatten(fields["link"])}


@upgrades("cluster-covariance")
def _cluster_covariance(fields: Fields) -> Fields:
    """Each cluster was the eigenvectors and eigenvalues of its block of the hat matrix."""
    directions, leverages = fields.pop("directions"), fields.pop("leverages")[:, None]
    return {
        "plain": directions * np.sqrt(leverages),
        "adjusted": directions * np.sqrt(leverages / (1 - leverages)),
        "sizes": np.diff(fields.pop("starts"), append=len(directions)),
        **fields,
    }


@upgrades("design")
def _design(fields: Fields) -> Fields:
    """Without rows, nothing said which columns make up the constant. The terms usually show it."""
    if len(fields["endog"]) or not fields["k_constant"]:
        return fields
    named = dict.fromkeys(["const", "Intercept"], ((),))  # in a model made from arrays
    products = fields["coding"]["terms"] if fields["coding"] else named
    levels = fields["coding"]["levels"] if fields["coding"] else {}
    for term, (first, *others) in products.items():
        has_every_cell = all(text in levels and not reduced for text, reduced in first)
        if term in fields["terms"] and has_every_cell and not others:
            constant = np.zeros(len(fields["exog_names"]))
            constant[fields["terms"][term]] = 1
            return {**fields, "kept_constant": constant}
    return fields


@upgrades("coding")
def _coding(fields: Fields) -> Fields:
    """The scope kept a formula's state under rewritten code, and the caller's objects whole."""
    old = fields["scope"]
    new: Fields = {"values": {}, "functions": {}, "transforms": {}, "categories": {}}
    for text, is_code in fields["factors"]:
        if is_code and text not in old["collective"]:
            expression = parse_expression(text)
            states = {
                _written_form(code, text): state
                for code, state in old["state"].get(text, {}).items()
            }
            for kind, key, value in _needs(expression, expression.tree, states, old["saved"]):
                new[kind][key] = value
    scope = {"@": "scope", **new, "collective": old["collective"], "booleans_add": False}
    return {**fields, "scope": scope}


def _written_form(code: str, factor: str) -> str:
    """The tree of a part of a factor, from its rewritten code."""
    quoted = [m[1] or m[3] for m in re.finditer(r"`([^`]+)`|\bQ\((['\"])(.+?)\2\)", factor)]
    plain = re.sub(r"\b(_remember_(?=\()|_call_)", "", code)
    plain = re.sub(r"\b_quoted_(\d+)\b", lambda mark: f"Q({quoted[int(mark[1])]!r})", plain)
    return "summary " * code.startswith("_remember_(") + ast.dump(parse_expression(plain).tree)


def _needs(
    expression: Expression, node: ast.AST, states: Fields, saved: Fields
) -> Iterator[tuple[str, str, object]]:
    """The entries of the new scope for a part of a factor: their kind, key and value."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Name) and node.id in saved:
        yield "values", expression.source(node), _callers_object(saved[node.id])
    if isinstance(node, ast.Call):
        tree, text = ast.dump(node), expression.source(node)
        if "value" in states.get(f"summary {tree}", {}):
            yield "values", text, states[f"summary {tree}"]["value"]
            return
        if tree in states:
            yield "transforms", text, states[tree]
        if getattr(node.func, "id", "") == "C":  # the coding has what its options gave
            children = [*node.args[:1]]
        elif isinstance(node.func, ast.Name):
            children.remove(node.func)
            if node.func.id in saved:
                yield "functions", node.func.id, _callers_object(saved[node.func.id])
    for child in children:
        yield from _needs(expression, child, states, saved)


def _callers_object(saved: str | bytes) -> Fields:
    return {"@": "callers-object", "module" if isinstance(saved, str) else "pickled": saved}


@upgrades("normal-fit")
def _normal_fit(fields: Fields) -> Fields:
    """Only the posterior for units with no data was kept."""
    new_units = fields.pop("new_units")
    beliefs = new_units and {"@": "beliefs", "units": None, "new_units": new_units}
    return {**fields, "beliefs": beliefs}


@upgrades("odds-ratio-fit")
def _odds_ratio_fit(fields: Fields) -> Fields:
    """The two posteriors shared their nodes, and differed in their weights."""
    posterior = fields.pop("posterior")
    units = {**posterior["new_units"], "weights": posterior["unit_weights"][None]}
    return {
        **fields,
        "beliefs": {"@": "beliefs", "units": units, "new_units": posterior["new_units"]},
    }


@upgrades("moderated-variances")
def _moderated_variances(fields: Fields) -> Fields:
    """The fields had their private names."""
    return {name.removeprefix("_"): value for name, value in fields.items()}

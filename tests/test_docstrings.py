"""``help()`` is the reference, so it names every parameter of every public call."""

import inspect
import re

import ebglm
import ebglm.plots
import ebglm.sklearn
from ebglm.inference.margins import Margins


def public_calls():
    """Functions, the constructors of models, and the methods of all that is exported."""
    found = [ebglm.datasets.load, ebglm.datasets.describe, Margins]
    for module in (ebglm, ebglm.plots, ebglm.sklearn):
        found += [getattr(module, name) for name in module.__all__]
    for each in filter(callable, found):
        if not inspect.isclass(each) or hasattr(each, "from_formula") or hasattr(each, "fit"):
            yield each
        for name, method in inspect.getmembers(each, inspect.isroutine):
            if name[0] != "_" and (getattr(method, "__module__", "") or "").startswith("ebglm"):
                yield method


def documented(call):
    """The names in the section Parameters, each of which must have a description."""
    text = inspect.getdoc(call)
    assert text and "$" not in text, call
    section = re.search(r"^Parameters\n-+\n(.*?)(?=\n\n\S|\Z)", text, re.MULTILINE | re.DOTALL)
    heads = re.findall(r"^(\S.*?)(?: : .*)?\n    \S", section[1] if section else "", re.MULTILINE)
    return {name.strip(" *") for head in heads for name in head.split(",")}


def test_every_public_call_documents_its_parameters_and_no_others():
    calls, wrong = list(public_calls()), {}
    assert len(calls) > 300
    for call in calls:
        if call is ebglm.EBNetwork:  # made by from_arms or from_contrasts
            continue
        parameters = inspect.signature(call).parameters
        named = {name for name, p in parameters.items() if p.kind is not p.VAR_KEYWORD}
        lacking, extra = named - {"self"} - documented(call), documented(call) - set(parameters)
        if lacking or (extra and named == set(parameters)):
            wrong[call.__qualname__] = lacking, extra
    assert wrong == {}

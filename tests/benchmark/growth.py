"""Time and memory at ten times the usual size: ``python -m tests.benchmark.growth [subject ...]``.

Every public function runs, and every method, attribute and plot of what it returns. Each call has
a forked process to itself, so none gains from another's caches. It needs Linux.
"""

import argparse
import inspect
import multiprocessing
import signal
import time
import tracemalloc
import warnings
from functools import cache, partial
from operator import attrgetter

import tests.conftest  # noqa: F401  (one thread, set before NumPy loads)

# isort: split
import numpy as np
import pandas as pd
from matplotlib import pyplot

import ebglm
from tests.benchmark.subjects import ARGUMENTS, SUBJECTS, VARIANTS

SLACK = 2.5  # on the growth that a job needs: for sorting, and for data that leave the cache
FLOORS = np.array([0.005, 1.0])  # the seconds and megabytes that any job may take
MOST_SECONDS = 60
FOLLOWED = ("posterior", "marginal_means", "get_prediction", "subgroups")
SKIPPED = ("initialize", "load", "model", "take", "to_frame")  # the last is a dense square
offered, accepted = set(), set()  # the names of the uses met so far, and of those that ran


def arguments(name, value):
    return ARGUMENTS[name](value) if name in ARGUMENTS else ()


def drawn(name, value):
    getattr(ebglm.plots, name)(value, *arguments(name, value)).canvas.draw()
    pyplot.close("all")


def method(name, value, **options):
    return getattr(value, name)(*arguments(name, value), **options)


def uses(value):
    """By name, everything that can be done with a value that ebglm returned."""
    if not type(value).__module__.startswith("ebglm"):
        return {}
    inner, calls = getattr(value, "_results", value), {}
    inherited = dir(pd.Series) if isinstance(inner, pd.Series) else ()
    for name in dir(type(inner)):
        if not name.startswith("_") and name not in (*SKIPPED, *inherited):
            is_method = inspect.isfunction(getattr(type(inner), name))
            calls[name] = partial(method, name) if is_method else attrgetter(name)
            for options in VARIANTS.get(name, ()):
                given = ", ".join(map(str, options.values()))
                calls[f"{name}({given})"] = partial(method, name, **options)
    for name in ebglm.plots.__all__:
        calls[f"plots.{name}"] = partial(drawn, name)
    return calls


def applicable(value):
    """The uses that a value does not refuse, with those of the objects that they return."""
    calls = {}
    for name, call in uses(value).items():
        offered.add(name)
        try:
            result = call(value) if name != "remove_data" else None
        except (ValueError, TypeError, AttributeError, NotImplementedError) as error:
            if "required positional" in str(error):
                raise SystemExit(f"{name} needs a line in ARGUMENTS") from error
            pyplot.close("all")
            continue
        calls[name] = call
        accepted.add(name)
        for then, use in applicable(result).items() if name in FOLLOWED else ():
            calls[f"{name}.{then}"] = lambda value, call=call, use=use: use(call(value))
    return calls


def seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def megabytes(call):
    tracemalloc.start()
    call()
    return tracemalloc.get_traced_memory()[1] / 1e6


def apart(measure, call):
    """A measure of a call, to its end or its refusal, in a new process; infinite if it fails."""
    context = multiprocessing.get_context("fork")
    found = context.RawValue("d", np.inf)

    def until_refused():
        try:
            call()
        except ValueError as error:
            if measure is seconds:
                print(f"Refused: {error}", flush=True)

    def run():
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS * (1 if measure is seconds else 5))
        found.value = measure(until_refused)

    process = context.Process(target=run)
    process.start()
    process.join()
    return found.value


def cost(call):
    time_taken = apart(seconds, call)
    return np.array([time_taken, apart(megabytes, call) if time_taken < np.inf else np.inf])


def check(name, subject, only):
    """Print the costs of a subject and its uses, and return the names of those that fail."""
    calls = applicable(subject.prepare(max(subject.size // 30, 40))())
    prepare = cache(subject.prepare)
    value_at = cache(lambda size: prepare(size)())

    def job(use, size):
        return partial(calls[use], value_at(size)) if use in calls else prepare(size)

    failed = []
    for use in (use for use in ["itself", *calls] if only in use):
        size, powers = subject.size, np.array(subject.powers)
        if use in subject.refits:
            size, powers = max(size // 100, 30), powers + np.array([1, 0])
        if use == "t_test_pairwise":  # it returns a matrix of pairs by coefficients
            powers += powers > 1
        usual, large = cost(job(use, size)), cost(job(use, 10 * size))
        fails = not np.all(large < SLACK * 10.0**powers * np.maximum(usual, FLOORS))
        failed += [f"{name}: {use}"] * fails
        cells = [name, use, f"{size:,} to {10 * size:,}", f"{usual[0]:.3f} to {large[0]:.3f} s"]
        cells += [f"{usual[1]:.1f} to {large[1]:.1f} MB", "FAILS" if fails else "ok"]
        print(" | ".join(cells), flush=True)
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="*", default=SUBJECTS, help="; ".join(SUBJECTS))
    parser.add_argument("--only", default="", help="the uses with this in their name")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    pyplot.switch_backend("Agg")
    functions = {name for name in ebglm.__all__ if inspect.isfunction(getattr(ebglm, name))}
    if missing := functions - set(SUBJECTS):
        raise SystemExit(f"SUBJECTS lacks {', '.join(sorted(missing))}.")
    failed = [use for name in options.subjects for use in check(name, SUBJECTS[name], options.only)]
    if options.subjects is SUBJECTS:
        failed += [f"{name}: no subject accepts it" for name in sorted(offered - accepted)]
    if failed:
        raise SystemExit("\n".join(["These failed:", *failed]))


if __name__ == "__main__":
    main()

"""Pickling for the objects that results hand out, which compute their numbers on demand."""

import copy
import functools
from collections.abc import Callable
from operator import methodcaller
from typing import Any


class Answer:
    """Pickled as the results and the call that made it, so that no solver's state is stored."""

    def __reduce__(self) -> tuple[object, ...]:
        call, results = vars(self)["_call"]
        return call, (results,)


def remembering_call(method: Callable[..., Answer]) -> Callable[..., Answer]:
    """Let the answer of a results' method be pickled, whatever later happens to its inputs."""

    @functools.wraps(method)
    def ask(results: Any, *args: object, **options: object) -> Answer:
        as_now = object.__new__(type(results))
        as_now.__dict__ = results.__dict__  # remove_data gives the results another
        answer = method(as_now, *args, **options)
        args, options = copy.deepcopy((args, options))
        vars(answer)["_call"] = methodcaller(method.__name__, *args, **options), as_now._wrapped()
        return answer

    return ask

"""A formula's response, with what it needs to be evaluated again on new rows."""

from dataclasses import dataclass

import pandas as pd

from ebglm.design.evaluation import Evaluator
from ebglm.design.factors import evaluate
from ebglm.design.mask import RowMask
from ebglm.design.scope import Scope
from ebglm.design.terms import Factor
from ebglm.storage import flatten, stored


@stored("response")
@dataclass(frozen=True)
class Response:
    """``scope`` is None in a file if the response used something that cannot be saved."""

    factor: Factor
    scope: Scope | None

    def _to_record(self) -> dict[str, object]:
        try:
            return {"factor": self.factor, "scope": flatten(self.scope)}
        except ValueError:  # only scoring needs it, so the rest of the results are still saved
            return {"factor": self.factor, "scope": None}

    def read(self, evaluator: Evaluator, rows: RowMask) -> None:
        """Add its values to the rows as "y". R's ``cbind(events, others)`` adds "trials" too."""
        text, numbers = self.factor[0], evaluate(self.factor, evaluator, categorical=False).numbers
        if numbers is None or len(numbers) != 1 + is_pair(self.factor):
            form = "two columns" if is_pair(self.factor) else "one column"
            raise ValueError(f"The response {text!r} must be {form} of numbers.")
        rows.add_numbers("y", pd.Series(numbers[0], name=text, copy=False), ())
        if is_pair(self.factor):
            rows.add_numbers("trials", pd.Series(numbers.sum(axis=0), name=f"sum of {text}"), ())

    def read_new(self, frame: pd.DataFrame, rows: RowMask) -> None:
        """The same for new rows."""
        if self.scope is None:
            raise ValueError(
                f"The response {self.factor[0]!r} uses something that could not be saved, so new "
                "units cannot be scored. Make it a column, and fit again."
            )
        self.read(Evaluator(frame, self.scope), rows)


def is_pair(response: Factor) -> bool:
    return response[1] and response[0].startswith("cbind(")

"""A formula's response, with what it needs to be evaluated again on new rows."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from ebglm.arrays import Floats
from ebglm.design.evaluation import Evaluator
from ebglm.design.factors import evaluate
from ebglm.design.scope import Scope
from ebglm.design.terms import Factor
from ebglm.storage import flatten, stored


@stored("response")
@dataclass(frozen=True)
class Response:
    """``scope`` is None in a file if the response used something that cannot be saved."""

    factor: Factor
    scope: Scope | None

    def _to_record(self) -> dict[str, Any]:
        try:
            return {"factor": self.factor, "scope": flatten(self.scope)}
        except ValueError:  # only scoring needs it, so the rest of the results are still saved
            return {"factor": self.factor, "scope": None}

    def values(self, evaluator: Evaluator) -> Floats:
        """One number for each row of the evaluator's frame."""
        value = evaluate(self.factor, evaluator, categorical=False)
        if value.numbers is None or len(value.numbers) != 1:
            raise ValueError(f"The response {self.factor[0]!r} must be one column of numbers.")
        return value.numbers[0]

    def of(self, frame: pd.DataFrame) -> Floats:
        """The response of new rows."""
        if self.scope is None:
            raise ValueError(
                f"The response {self.factor[0]!r} uses something that could not be saved, so new "
                "units cannot be scored. Make it a column, and fit again."
            )
        self.scope.settle_doubts()
        return self.values(Evaluator(frame, self.scope))

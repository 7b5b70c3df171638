"""The bundled network and doses, fitted."""

import ebglm

ARMS = {"study": "trial", "treatment": "treatment", "events": "relieved", "total": "patients"}
COUNTS = {"study": "study", "dose": "cups", "events": "cases", "total": "years"}
RATIOS = {"estimate": "log_ratio", "se": "se", "measure": "rate-ratio"}


def network(data=None, **options):
    data = ebglm.datasets.load("painkillers") if data is None else data
    return ebglm.EBNetwork.from_arms(data, **ARMS | options)


def doses(data=None, **options):
    data = ebglm.datasets.load("coffee") if data is None else data
    return ebglm.EBDoseResponse(data, **COUNTS | RATIOS | options)


RESULTS = {"network": lambda: network().fit(), "dose-response": lambda: doses().fit()}

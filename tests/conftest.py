import gc
import os

for library in ("OMP", "OPENBLAS", "MKL"):
    os.environ.setdefault(f"{library}_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")


def pytest_collection_finish():
    """The collector would otherwise walk every imported module, again and again."""
    gc.freeze()
    gc.set_threshold(20_000)

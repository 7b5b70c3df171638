"""The package's import, and the direction of its own imports."""

import ast
import subprocess
import sys
from collections import Counter

import pytest

from tests.support import ROOT

# A part may import only those on earlier lines, and the small modules that are not listed.
LAYERS = [
    ["core"],
    ["design"],
    ["inference"],
    ["normal", "variance", "glm", "effects", "allocation", "reduction"],
    ["pearson", "network"],  # pearson takes the dispersion of counts from glm
    ["plots", "sklearn"],
]


def trees(part="*"):
    files = [*ROOT.glob(f"ebglm/{part}/**/*.py"), *ROOT.glob(f"ebglm/{part}.py")]
    return [ast.parse(file.read_bytes()) for file in files]


def imported(part):
    """The dotted names that a part imports."""
    names = set()
    for node in (node for tree in trees(part) for node in ast.walk(tree)):
        if isinstance(node, ast.ImportFrom | ast.Import):
            home = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names |= {home + name.name for name in node.names}
    return names


def test_import_loads_no_optional_package():
    code = (
        "import sys, statsmodels.base.model; before = set(sys.modules); import ebglm;"
        "print(*set(sys.modules) - before, 'matplotlib' * ('matplotlib' in before))"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert "ebglm.normal" in loaded.stdout.split()
    assert not {"matplotlib", "statsmodels.api", "polars", "dask", "sklearn"} & set(
        loaded.stdout.split()
    )


@pytest.mark.parametrize(("depth", "part"), [(i, p) for i, row in enumerate(LAYERS) for p in row])
def test_imports_run_one_way_and_no_model_imports_another(depth, part):
    used = {name.split(".")[1] for name in imported(part) if name.startswith("ebglm.")}
    assert used
    assert used & {other for row in LAYERS[depth:] for other in row} <= {part}


def test_the_core_knows_nothing_of_frames():
    libraries = {name.split(".")[0] for name in imported("core")} - sys.stdlib_module_names
    assert libraries == {"ebglm", "numpy", "scipy", "qdldl"}


def test_no_two_classes_share_a_name():
    nodes = (node for tree in trees() for node in ast.walk(tree))
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_only_other_frames_than_pandas_need_pyarrow():
    code = (
        "import sys; sys.modules['pyarrow'] = None; import ebglm, polars;"
        "rows = {'y': [1.0, 2, 4], 'g': ['a', 'b', 'a']};"
        "make = lambda data: ebglm.EBNormalRegression.from_formula('y ~ g', data, se=1);"
        "print(make(rows).fit().nobs); make(polars.DataFrame(rows))"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert float(run.stdout) == 3
    assert "pip install 'ebglm[arrow]'" in run.stderr.splitlines()[-1]

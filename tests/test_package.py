"""The package's import, and the direction of its own imports."""

import ast
import subprocess
import sys

import pytest

from tests.support import ROOT

# A part may import only those before it, and the small modules that are not listed.
LAYERS = ["design", "inference", "normal", "variance", "effects", "pearson", "allocation",
          "reduction", "plots"]  # fmt: skip


def test_import_loads_no_optional_package():
    code = (
        "import sys, statsmodels.base.model; before = set(sys.modules); import ebglm;"
        "print(*set(sys.modules) - before, 'matplotlib' * ('matplotlib' in before))"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert "ebglm.normal" in loaded.stdout.split()
    assert not {"matplotlib", "statsmodels.api", "polars", "dask"} & set(loaded.stdout.split())


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    files = [*ROOT.glob(f"ebglm/{layer}/*.py"), *ROOT.glob(f"ebglm/{layer}.py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    imported = {
        f"{node.module}.{name.name}".split(".")[1]
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ebglm")
        for name in node.names
    }
    assert imported
    assert not imported & set(LAYERS[LAYERS.index(layer) + 1 :])

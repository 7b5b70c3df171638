"""Rebuild docs/images by running the manual's own examples: python docs/make_images.py.

A picture that a page shows is the last figure drawn by the Python block before it.
"""

import contextlib
import io
import re
from pathlib import Path

from matplotlib import pyplot
from PIL import Image

DOCS = Path(__file__).parent
PARTS = re.compile(r"^```python\n(.*?)^```|!\[[^\]]*\]\((?:\.\./)*images/([^)]+)\)", re.M | re.S)


def draw(page, folder):
    """Run a page's examples, and save its pictures in the folder."""
    parts, namespace = PARTS.findall(page.read_text(encoding="utf-8")), {}
    if not any(picture for _, picture in parts):
        return
    for code, picture in parts:
        if code:
            pyplot.close("all")
            with contextlib.redirect_stdout(io.StringIO()):
                exec(compile(code, str(page), "exec"), namespace)
        elif pyplot.get_fignums():
            pyplot.savefig(pixels := io.BytesIO(), dpi=110)
            small = Image.open(pixels).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
            small.save(folder / picture, optimize=True)
    pyplot.close("all")


if __name__ == "__main__":
    pyplot.switch_backend("Agg")
    for page in sorted(DOCS.rglob("*.md")):
        draw(page, DOCS / "images")

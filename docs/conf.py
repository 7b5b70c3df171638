"""Sphinx settings: ``sphinx-build -W docs build/docs``."""

import re

project = "ebglm"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
html_theme = "furo"
html_show_copyright = False
default_role = "literal"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
# As a plain list, so that several attributes can share a line.
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_rtype = False


def name_study_pages(app, docname, source):
    """Pages under tests/ are not part of the site, so a link to one becomes its path."""
    source[0] = re.sub(
        r"\[([^][]+)\]\((?:\.\./)+(tests/[^)#]+)[^)]*\)", r"\1 (`\2` in the repository)", source[0]
    )


def setup(app):
    app.connect("source-read", name_study_pages)

"""The manual's site: `sphinx-build -W docs build/site`."""

from gramian import __version__ as release  # noqa: F401

project = "gramian"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
default_role = "code"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
napoleon_use_rtype = False
html_theme_options = {"light_css_variables": {"code-font-size": "72%"}}  # for 100 columns

"""Sphinx's settings. Build the site from the repository's root, with the `docs` extra installed:

sphinx-build -E -W docs dist/manual
"""

import re
from importlib.metadata import version as installed_version

project = "safecopy"
release = installed_version("safecopy-cuda")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3  # the same anchors as on GitHub
smartquotes = False  # which would turn the `--` of a flag into a dash

default_role = "literal"  # docstrings put code between single backticks
napoleon_use_ivar = True
python_use_unqualified_type_names = True
python_maximum_signature_line_length = 88
toc_object_entries_show_parents = "hide"
autodoc_default_options = {
    "members": True,
    "special-members": "__call__, __getitem__, __await__, __cuda_array_interface__, "
    "__cuda_stream__",
    # Inherited members are shown, except those of these classes.
    "inherited-members": "object, tuple, BaseException, Future, NDArrayOperatorsMixin",
}


def add_directives(app, page, source):
    """Add the directives that GitHub would show as code if they were in the pages."""
    if page == "index":
        source[0] += navigation(source[0])
    elif page == "changelog":
        source[0] = "```{include} ../CHANGELOG.md\n:relative-docs: docs/\n```\n"


def navigation(index):
    """Return a sidebar section for each section of the index, with the pages that it links to."""
    directives = ""
    for section in index.split("\n## ")[1:]:
        title = section.partition("\n")[0]
        pages = "\n".join(re.findall(r"\]\((\S+)\.md\)", section))
        directives += f"\n```{{toctree}}\n:hidden:\n:caption: {title}\n\n{pages}\n```\n"
    return directives


def hide_refusing_constructor(app, what, name, obj, options, signature, returns):
    """Show no arguments for a class that only safecopy can create."""
    return ("", None) if what == "class" and "NoReturn" in (signature or "") else None


def setup(app):
    app.connect("autodoc-process-signature", hide_refusing_constructor)
    app.connect("source-read", add_directives)

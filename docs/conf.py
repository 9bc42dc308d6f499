"""Sphinx's settings. In the repository's root, `sphinx-build -c docs . build/html` builds the manual.

The pages are plain Markdown, so that they can also be read in the repository. The hooks here add what only Sphinx
needs.
"""

import re
import shutil
from pathlib import Path

import interop

project = "interop"
release = interop.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "docs/*.md", "docs/reference/*.rst"]
exclude_patterns = [".*", "build", "interop*", "tests"]  # Sphinx would otherwise walk these folders.
nitpicky = True
nitpick_ignore_regex = [("py:exc", r"[A-Z]\w+Error")]  # Python's own exceptions have no page here.
default_role = "code"
myst_heading_anchors = 3
smartquotes_action = "D"  # Quotes stay straight, because a quoted word is usually a string to type.

autodoc_default_options = {
    "members": True,
    "special-members": "__array__, __cuda_array_interface__, __cuda_stream__, __dlpack__, __dlpack_device__",
}
autodoc_typehints = "none"
napoleon_numpy_docstring = False
napoleon_use_ivar = True
napoleon_use_param = False  # One entry may describe several arguments.
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"interop {release}"
html_show_copyright = False
html_copy_source = False
html_static_path = ["static"]
html_css_files = ["wide.css"]


def add_contents(text):
    """Return the README with Sphinx's table of contents, which lists the pages of its own table and the reference."""
    pages = "\n".join(re.findall(r"^\| \[[^]]+\]\((docs/[\w-]+)\.md\)", text, re.MULTILINE))
    manual = f"```{{toctree}}\n:hidden:\n\n{pages}\n```"
    reference = "```{toctree}\n:hidden:\n:glob:\n:caption: Reference\n\ndocs/reference/*\n```"
    return f"{text}\n{manual}\n\n{reference}\n"


def link_names(text):
    """Return the index of names with a link on each name. A section's heading is the name of its module."""
    introduction, *sections = re.split(r"^(?=## )", text, flags=re.MULTILINE)
    linked = [re.sub(r"`(\w+)`", rf"{{py:obj}}`~{section.split()[1]}.\1`", section) for section in sections]
    return "".join([introduction, *linked])


def prepare_page(app, name, source):
    if prepare := {"README": add_contents, "docs/names": link_names}.get(name):
        source[0] = prepare(source[0])


def prepare_docstring(app, kind, name, member, options, lines):
    """Escape the two things in a docstring's prose that Sphinx would misread."""
    lines[:] = [re.sub(r"(`[\w.]+`)s\b", r"\1\\ s", line) for line in lines]  # No letter may follow a backtick.
    if kind in ("attribute", "property") and any(lines):
        lines[0] = f": {lines[0]}"  # Napoleon takes all that comes before the first colon for a type.


def add_front_page(app, error):
    if error is None and app.builder.name == "html":
        shutil.copy(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", prepare_page)
    app.connect("autodoc-process-docstring", prepare_docstring, priority=400)  # This runs before Napoleon's hook.
    app.connect("build-finished", add_front_page)

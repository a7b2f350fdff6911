"""The site, which Sphinx builds from the repository's root. The README is its first page."""

from sphinx.application import Sphinx

project = html_title = "stoke-tkg"
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md", "docs/reference/*.md"]
exclude_patterns = [".*", "artifacts"]
html_theme = "furo"
html_show_copyright = html_copy_source = False
myst_heading_anchors = 3
smartquotes = False  # they would turn the two hyphens of a flag into a dash

SECTIONS = {
    "Start": ["install", "getting-started", "input", "intervals"],
    "Questions": ["stoke-forecast", "review", "predict", "audit"],
    "Training": ["build", "cluster", "training", "forecast", "experiments", "building-on-it", "own-stack", "python"],
    "How it works": ["walkthrough", "trees", "models", "format", "forecast-format", "method"],
    "Results": ["results", "results-completion", "results-forecasting", "results-applications", "performance"],
    "Reference": ["reference/commands", "reference/python", "glossary", "../CHANGELOG"],
    "The code": ["../CONTRIBUTING", "architecture"],
}


def _add_menu(app: Sphinx, page: str, source: list[str]) -> None:
    """Add the site's menu to the README, which so stays plain Markdown."""
    if page == root_doc:
        for caption, pages in SECTIONS.items():
            entries = "\n".join(f"docs/{name}" for name in pages)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"


def setup(app: Sphinx) -> None:
    app.connect("source-read", _add_menu)

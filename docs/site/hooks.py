"""What MkDocs adds to the Markdown pages: notebooks, the changelog, docstrings and formulas."""

import html
import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.structure.files import File
from nbconvert import MarkdownExporter

import svmqp

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
MODULES = ("machines", "estimators", "testing", "plots")
# Users get these from a function, and never import them.
RESULTS = (
    "formulations.base.Formulation",
    "oracle.compare.Comparison",
    "oracle.certify.Certificate",
    "oracle.exact.ExactSolution",
    "oracle.auditing.report.Audit",
    "oracle.trace.Trace",
    "sensitivity.tuning.Tuning",
    "sensitivity.leave_one_out.LeaveOneOut",
    "sensitivity.path.RegularizationPath",
    "testing.verdicts.Verdicts",
    "testing.verdicts.CaseVerdict",
)
PROMISE = "Only what [the interface](../reference/index.md) lists is sure to stay as it is."
FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_config(config):
    """List the notebooks in the navigation, in their order."""
    course = [f"notebooks/{path.stem}.md" for path in NOTEBOOKS]
    config.nav[0]["Getting started"].append({"The notebooks": course})


def on_files(files, config):
    """Add the pages that are made from files outside docs/."""
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8").replace("](docs/", "](")
    pages = {"CHANGELOG.md": changelog} | _docstring_pages()
    for path in NOTEBOOKS:
        pages |= _notebook_page(path)
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))


def _notebook_page(path):
    """Return a notebook's page and its stored figures, by file name."""
    text, resources = MarkdownExporter().from_filename(str(path), {"unique_key": path.stem})
    figures = {f"notebooks/{name}": image for name, image in resources["outputs"].items()}
    return {f"notebooks/{path.stem}.md": text} | figures


def _docstring_pages():
    """Return a page of mkdocstrings' directives for each public module, and one for results."""
    groups = {"svmqp": [name for name in svmqp.__all__ if name not in MODULES], "Results": RESULTS}
    for module in MODULES:
        names = getattr(svmqp, module).__all__
        groups[f"svmqp.{module}"] = [f"{module}.{name}" for name in names]
    return {
        f"api/{title.lower()}.md": "\n\n::: svmqp.".join([f"# {title}\n\n{PROMISE}", *names])
        for title, names in groups.items()
    }


def on_page_markdown(markdown, **_):
    """Point links to a notebook or the changelog at its page, which is one folder further in."""
    return re.sub(r"\.\./(notebooks/[\w-]+|CHANGELOG)\.(?:ipynb|md)", r"\1.md", markdown)


def on_page_content(content, **_):
    """Typeset formulas as MathML, so that the site loads nothing from elsewhere."""

    def typeset(found):
        display = "block" if found[1] == "div" else "inline"
        latex = html.unescape(found[2]).replace("{aligned}", "{split}")  # which it can convert
        formula = convert(latex, display=display)
        return f'<{found[1]} class="formula">{formula}</{found[1]}>'

    return FORMULA.sub(typeset, content)

"""The manual's examples and the notebooks run, and the manual keeps up with the package."""

import re
import sys

import manual
import nbclient
import nbformat
import pytest
from manual import PAGES, ROOT, run

import svmqp

NUMBER = re.compile(r"-?\d[\d,]*(?:\.\d*)?(?:e[-+]?\d+)?")
ROUNDING = 1e-6  # smaller numbers in an output are residuals, which differ between processors


def words_and_numbers(output):
    output = re.sub(r"[\d.]+ s\b", "some seconds", output)
    numbers = [float(number.replace(",", "")) for number in NUMBER.findall(output)]
    return NUMBER.sub("#", output).split(), numbers


@pytest.mark.parametrize("page", [p for p in PAGES if manual.examples(p)], ids=manual.name)
def test_examples_print_what_the_page_shows(page, tmp_path):
    for example, output in zip(manual.examples(page), manual.outputs(page, tmp_path), strict=True):
        if example["output"] is not None:
            shown, printed = words_and_numbers(example["output"]), words_and_numbers(output)
            assert printed[0] == shown[0]
            assert printed[1] == pytest.approx(shown[1], rel=0.06, abs=ROUNDING)


def test_the_readme_quotes_the_declaration_as_it_stands():
    (quoted,) = re.findall(r"```py\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    assert quoted in (ROOT / "svmqp/machines/c_svc.py").read_text("utf-8")


def test_the_pages_that_the_source_names_exist():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "svmqp").rglob("*.py"))
    pages = re.findall(r"docs/\S+\.md", source)
    assert pages and [page for page in pages if not (ROOT / page).exists()] == []


@pytest.mark.filterwarnings("default")  # the kernel client's own
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda p: p.stem)
def test_notebook(path):
    notebook = nbformat.read(path, as_version=4)
    assert "image/png" in nbformat.writes(notebook)
    nbclient.NotebookClient(notebook, timeout=240).execute()
    assert '"output_type": "error"' not in nbformat.writes(notebook)  # widgets swallow errors


@pytest.mark.parametrize("page", PAGES, ids=manual.name)
def test_links(page):
    for target, _, anchor in (
        t.partition("#") for t in re.findall(r"]\((?!https:)(.*?)\)", page.read_text("utf-8"))
    ):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs/reference/index.md").read_text("utf-8")
    assert [name for name in svmqp.__all__ if not re.search(rf"[`.]{name}\b", reference)] == []


def test_solving_loads_no_edge(tmp_path):
    code = (
        "import sys, svmqp; svmqp.solve(svmqp.KernelDual([[0], [1]], [0, 1])); print(*sys.modules)"
    )
    loaded = set(run([sys.executable, "-c", code], tmp_path).split())
    assert not loaded & {"matplotlib", "pandas", "sklearn", "svmqp.files", "svmqp.plots"}

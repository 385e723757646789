"""The manual's examples and the notebooks run, and the manual keeps up with the package."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
from support import HERE

import svmqp
from svmqp.cli import main

ROOT = HERE.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


def run(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"MPLBACKEND": "agg", "PATH": path}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples(page, tmp_path):
    code = blocks(page, "python")
    (tmp_path / "test_example.py").write_text(code, "utf-8")
    run(
        [sys.executable, *(["-m", "pytest"] if "def test_" in code else []), "test_example.py"],
        tmp_path,
    )


def test_shell_examples(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for line in blocks(ROOT / "docs/command-line.md", "sh").splitlines():
        if line.startswith("svmqp "):  # in this process, which has done the imports
            assert main(shlex.split(line)[1:]) == 0, line
        else:
            run(["bash", "-ec", line], tmp_path)
    assert '"passed": true' in capsys.readouterr().out


@pytest.mark.filterwarnings("default")  # the kernel client's own
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda p: p.stem)
def test_notebook(path):
    notebook = nbformat.read(path, as_version=4)
    assert "image/png" in nbformat.writes(notebook)
    nbclient.NotebookClient(notebook, timeout=240).execute()
    assert '"output_type": "error"' not in nbformat.writes(notebook)  # widgets swallow errors


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links(page):
    for target, _, anchor in (
        t.partition("#") for t in re.findall(r"]\((.*?)\)", page.read_text("utf-8"))
    ):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    assert [name for name in svmqp.__all__ if not re.search(rf"[`.]{name}\b", reference)] == []


def test_solving_loads_no_edge(tmp_path):
    code = (
        "import sys, svmqp; svmqp.solve(svmqp.KernelDual([[0], [1]], [0, 1])); print(*sys.modules)"
    )
    loaded = set(run([sys.executable, "-c", code], tmp_path).split())
    assert not loaded & {"matplotlib", "pandas", "sklearn", "svmqp.files", "svmqp.plots"}

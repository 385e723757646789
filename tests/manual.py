"""Run the manual's examples. As a program, write their output into the pages.

    python tests/manual.py [PAGE ...]

An example is a block marked `python` or `bash`. A page's examples run in order, in one process and
one empty folder. A block marked `text` right after an example is what it prints. Blocks marked
`py` or `sh` are only shown: they are excerpts, or need the reader's own files.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(
    r"```(?P<language>python|bash)\n(?P<code>.*?)```(?:\n\n```text\n(?P<output>.*?)```)?", re.DOTALL
)
BREAK = "\f"  # between the outputs of two examples


def name(page):
    return page.relative_to(ROOT).as_posix()


def examples(page):
    return list(EXAMPLE.finditer(page.read_text("utf-8")))


def run(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"MPLBACKEND": "agg", "PATH": path, "PYTHONUTF8": "1"}
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def outputs(page, folder):
    """Return what each example prints. The tests that a page defines are run too."""
    script = [f"import sys; sys.path.append({str(ROOT / 'tests')!r}); import manual"]
    for example in examples(page):
        code = example["code"]
        script += [code if example["language"] == "python" else f"manual.shell({code!r})"]
        script += [f"print(end={BREAK!r})"]
    source = "\n".join(script)
    (folder / "test_example.py").write_text(source, "utf-8")
    is_test = "def test_" in source
    printed = run([sys.executable, *(["-m", "pytest", "-qs"] * is_test), "test_example.py"], folder)
    return printed.split(BREAK)[:-1]


def shell(lines):
    """Run each line. svmqp runs in this process, to save its imports."""
    from svmqp.cli import main

    for line in lines.replace("\\\n", " ").splitlines():
        if line.startswith("svmqp "):
            with redirect_stderr(sys.stdout):
                assert main(shlex.split(line)[1:]) == 0, line
        else:
            print(end=run(["bash", "-ec", line], "."))


def update(page):
    with tempfile.TemporaryDirectory() as folder:
        printed = outputs(page, Path(folder))
    text = page.read_text("utf-8")
    for example, output in reversed([*zip(examples(page), printed, strict=True)]):
        if example["output"] is not None:
            start, end = example.span("output")
            text = text[:start] + re.sub(r" +\n", "\n", output) + text[end:]
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    for each in map(Path, sys.argv[1:] or PAGES):
        if any(example["output"] is not None for example in examples(each)):
            update(each)

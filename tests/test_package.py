"""The wheel, the public names and the examples in the docs."""

import ast
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import feasym as fs
from feasym.symbolic.model_file import loads

ROOT = Path(__file__).parents[1]
FOLDERS = {"app": "feasym", **{name: f"feasym/{name}" for name in ("codegen", "models", "solvers", "symbolic")}}


def test_the_wheel_holds_every_source_and_model_file(tmp_path):
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {
        f"{package}/{path.relative_to(tmp_path / folder).as_posix()}"
        for folder, package in FOLDERS.items()
        for path in (tmp_path / folder).rglob("*.*")
    }
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    subprocess.run([sys.executable, "-m", "build", "--wheel"], cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next((tmp_path / "dist").iterdir())) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_editors_see_the_names_that_python_does():
    tree = ast.parse((ROOT / "app" / "__init__.py").read_text(encoding="utf-8"))
    declared = {node.asname for node in ast.walk(tree) if isinstance(node, ast.alias) and node.asname}
    assert declared == set(fs.__all__)
    assert all(callable(getattr(fs, name)) for name in declared)


def run_line(line, feasym):
    """What a line of a shell example prints. Lines that set feasym up are left out."""
    program, *words = shlex.split(line, comments=True) or [""]
    if program == "feasym":
        done = feasym(*words)
    elif program == "cc" or program.startswith("./"):
        if not shutil.which("cc"):
            pytest.skip("the rest of the page needs a C compiler")
        done = subprocess.run([program, *words], capture_output=True, text=True)
    else:
        return ""
    assert done.returncode == 0, f"{line}\n{done.stderr}"
    return done.stdout


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_the_examples_run(page, feasym, capsys):
    """Python blocks share a page's names. A block that opens with `# name.toml` or `/* name.c */` is saved so.

    Each line of an `output` block must be in what the example before it printed.
    """
    text, names, printed = page.read_text(encoding="utf-8"), {}, ""
    if page.name == "gallery.md":  # its pictures need finer grids than a test has time for
        text = re.sub(r"--grid \d+", "--grid 3", text)
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(code, names)  # noqa: S102
            printed = capsys.readouterr().out
        elif language == "sh":
            printed = "".join(run_line(line, feasym) for line in code.splitlines())
        elif language == "output":
            for line in code.splitlines():
                assert " ".join(line.split()) in " ".join(printed.split())
        elif name := re.match(r"(?:#|/\*) (\w+\.(?:toml|c))\b", code):
            if language == "toml":
                loads(code)
            Path(name[1]).write_text(code, encoding="utf-8")
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists(), link

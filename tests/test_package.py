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


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_the_examples_run(page, feasym):
    """Python blocks share a page's names. A TOML block that opens with `# name.toml` is saved under that name."""
    text, names = page.read_text(encoding="utf-8"), {}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(code, names)  # noqa: S102
        elif language == "toml" and (name := re.match(r"# (\w+\.toml)", code)):
            loads(code)
            Path(name[1]).write_text(code, encoding="utf-8")
        elif language == "sh":
            for line in re.findall(r"^feasym .*", code, re.MULTILINE):
                done = feasym(*shlex.split(line, comments=True)[1:])
                assert done.returncode == 0, done.stderr
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists(), link

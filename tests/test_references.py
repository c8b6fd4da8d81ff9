"""The reference pages say all that there is, and the site builds."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import feasym as fs
from feasym._cli import app

ROOT = Path(__file__).parents[1]
COMMANDS = typer.main.get_command(app).commands
DOCUMENTED_CALLS = dict(re.findall(r"^\| `fs\.(\w+)(.*?)` \|", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE))


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def sections(text):
    """What stands under each heading that is a name in backticks."""
    return dict(re.findall(r"^### `([\w-]+)`\n(.*?)(?=^##|\Z)", text, re.DOTALL | re.MULTILINE))


def options_in(text):
    return set(re.findall(r"`(--[a-z][\w-]*)", text))


def options_of(command):
    return {word for option in command.params for word in (*option.opts, *option.secondary_opts) if word[:2] == "--"}


def test_the_api_page_has_every_public_name():
    assert set(DOCUMENTED_CALLS) == set(fs.__all__)


@pytest.mark.parametrize("name", [name for name, arguments in DOCUMENTED_CALLS.items() if arguments])
def test_the_api_page_has_the_true_signature(name):
    arguments = inspect.signature(getattr(fs, name)).parameters.values()
    # `advance` is how the command line hears of progress.
    plain = [argument.replace(annotation=argument.empty) for argument in arguments if argument.name != "advance"]
    assert DOCUMENTED_CALLS[name] == str(inspect.Signature(plain))


def test_the_command_line_page_has_every_command():
    assert set(sections(page("command-line.md"))) == set(COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_command_line_page_has_every_option_and_no_other(name):
    text = page("command-line.md")
    shared, own = options_in(text.partition("###")[0]), options_in(sections(text)[name])
    assert own <= options_of(COMMANDS[name]) <= own | shared


def test_the_gallery_has_every_model_with_a_command_and_a_picture():
    entries = sections(page("gallery.md"))
    assert set(entries) == {path.stem for path in (ROOT / "models").glob("*.toml")}
    for name, entry in entries.items():
        assert re.search(rf"^feasym \w+ {name}\b", entry, re.MULTILINE)
        assert f"(gallery/{name}.png)" in entry


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text(encoding="utf-8")))
    assert linked == {path.name for path in (ROOT / "docs").glob("*.md")}


def test_the_site_builds_with_no_warning_and_loads_nothing_from_elsewhere(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    for source in (ROOT / "docs").glob("*.md"):
        html = (tmp_path / source.name).with_suffix(".html").read_text(encoding="utf-8")
        assert not re.findall(r'<(?:script|link|img|iframe)\b[^>]*"(?:https?:)?//[^>]*', html)

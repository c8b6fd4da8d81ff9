"""What the shell offers for an argument."""

from pathlib import Path
from shlex import quote


def model_names(incomplete: str) -> list[str]:
    """Built-in models, and the model files and folders here. Given nothing, the shell completes paths itself."""
    from feasym.models import built_in

    files = [path.name for path in Path().glob("*.[tT][oO][mM][lL]")]
    # A name that the shell would have to quote is left to it too.
    names = [name for name in (*built_in(), *files) if name.startswith(incomplete) and quote(name) == name]
    folders = [f"{path.name}/" for path in Path().glob("[!.]*/") if path.name.startswith(incomplete)]
    return sorted(names + folders) if names else []

"""Draw the pictures that follow a command in these pages: `python docs/draw.py [NAME ...]`, by default all."""

import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).parent
MODEL_FILE = re.compile(r"^```toml\n(# (\w+\.toml)\n.*?)^```", re.DOTALL | re.MULTILINE)
COMMAND_AND_PICTURE = re.compile(r"^```sh\nfeasym (.*)\n```\n\n!\[.*\]\((.*\.png)\)", re.MULTILINE)


def draw(page: str, command: str, picture: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for text, name in MODEL_FILE.findall(page):
            Path(folder, name).write_text(text, encoding="utf-8")
        subprocess.run([sys.executable, "-m", "feasym", *shlex.split(command)], cwd=folder, check=True)
        (drawn,) = Path(folder).glob("results/*.png")
        with Image.open(drawn) as image:
            shrink(image.convert("RGB")).save(picture, optimize=True)


def shrink(image: Image.Image) -> Image.Image:
    is_panel = image.width > 1.3 * image.height
    image.thumbnail((900, 900) if is_panel else (700, 700), Image.Resampling.LANCZOS)
    return image.quantize(96, Image.Quantize.MAXCOVERAGE, kmeans=1)  # k-means restores the flat colours


def main(names: list[str]) -> None:
    for path in sorted(DOCS.glob("*.md")):
        page = path.read_text(encoding="utf-8")
        for command, picture in COMMAND_AND_PICTURE.findall(page):
            if not names or Path(picture).stem in names:
                draw(page, command, DOCS / picture)


if __name__ == "__main__":
    main(sys.argv[1:])

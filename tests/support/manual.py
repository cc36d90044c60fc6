"""The manual's pages, and the code in them."""

import re
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
# `make dev` installs OpenTelemetry's SDK in a folder of its own.
RECIPE_ENVIRONMENT = {"PYTHONPATH": str(Path(sys.prefix, "for-recipes"))}

FENCED = re.compile(r"^ *```(\w*)[^\n]*\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def python_in(text):
    return "\n".join(textwrap.dedent(code) for language, code in FENCED.findall(text) if language == "python")


def section(page, heading):
    return (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]

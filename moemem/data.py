"""Where the data files that ship with moemem lie."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parent
# A wheel holds the folder inside the package; a checkout holds it beside the package.
DATA_DIR = next(
    folder for root in (_PACKAGE, _PACKAGE.parent) if (folder := root / "model_specs").is_dir()
)


@cache
def bundled_toml(name: str) -> dict[str, Any]:
    return tomllib.loads((DATA_DIR / f"{name}.toml").read_text(encoding="utf-8"))

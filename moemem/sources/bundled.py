"""The specs that ship with moemem, by Hub id."""

from functools import cache
from pathlib import Path

from moemem.data import DATA_DIR


@cache
def bundled_specs() -> dict[str, Path]:
    files = sorted((DATA_DIR / "models").iterdir(), key=lambda path: path.name.lower())
    return {path.stem.replace("--", "/", 1): path for path in files}


def find_bundled(repo_id: str) -> Path | None:
    """The Hub ignores case, so we do too."""
    return next(
        (path for name, path in bundled_specs().items() if name.lower() == repo_id.lower()), None
    )

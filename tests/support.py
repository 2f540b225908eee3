"""Helpers that many tests share."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from moemem.cli.main import main

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the data in ../shared")


def run(*args, **kwargs):
    """Run the command in this process. A traceback fails the test."""
    return CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False, **kwargs)

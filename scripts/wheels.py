"""Take an engine's release from PyPI, and make an environment that can import it on a CPU."""

import subprocess
import sys
import tempfile
import venv
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

# Some releases have wheels only for a newer C library than this machine's, and none is run.
_PLATFORMS = ["manylinux1_x86_64", *(f"manylinux_2_{n}_x86_64" for n in (24, 28, 31, 34, 35, 39))]


def unpacked(requirement: str, folder: Path, is_kept: Callable[[str], bool]) -> Path:
    """`folder`, with these files of the wheel. It appears only once it is whole."""
    if not folder.is_dir():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            platforms = [f"--platform={platform}" for platform in _PLATFORMS]
            wanted = ("--only-binary=:all:", "--no-deps", "--no-cache-dir", requirement)
            _pip(sys.executable, "download", f"--dest={scratch}", *platforms, *wanted)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                wheel.extractall(Path(scratch, "unpacked"), filter(is_kept, wheel.namelist()))
            Path(scratch, "unpacked").rename(folder)
    return folder


def environment(folder: Path, packages: Sequence[str], bare_packages: Sequence[str]) -> Path:
    """The Python of a virtual environment. `bare_packages` come without their requirements."""
    python = folder / "bin" / "python"
    if not (ready := folder / "ready").exists():
        venv.create(folder, with_pip=True)
        _pip(python, "install", *packages)
        _pip(python, "install", "--no-deps", *bare_packages)
        ready.touch()
    return python


def installed_apart(python: Path, requirement: str, folder: Path, *options: str) -> Path:
    """`folder`, with a package that releases need in different versions."""
    if not folder.is_dir():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            _pip(python, "install", f"--target={scratch}/site", *options, requirement)
            Path(scratch, "site").rename(folder)
    return folder


def _pip(python: Path | str, *arguments: str) -> None:
    lazily = ["--no-compile"] if arguments[0] == "install" else []
    command = [python, "-m", "pip", "--quiet", *arguments, *lazily]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise SystemExit(f"pip could not {arguments[0]} {arguments[-1]}:\n{done.stderr[-2000:]}")

"""Start the `moemem` command."""

import atexit
import gc
import os
import sys


def _skip_last_collection() -> None:
    # Triton's bindings would report what was never collected as leaked, below the verdict.
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    # A short run makes little garbage: collecting it during imports and at exit is a fifth of it.
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)
    # pydantic would otherwise search every installed package for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    try:
        from moemem.cli.main import main as command
    except KeyboardInterrupt:  # as the command itself ends on Ctrl-C
        raise SystemExit(130) from None
    command(prog_name="moemem")


if __name__ == "__main__":
    main()

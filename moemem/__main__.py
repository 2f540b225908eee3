"""Start the `moemem` command."""

import gc
import os
import sys


def main() -> None:
    # A short run makes little garbage, and collecting it during imports is a tenth of its time.
    gc.set_threshold(200_000)
    try:
        from moemem.cli.main import main as command
    except KeyboardInterrupt:  # as the command itself ends on Ctrl-C
        raise SystemExit(130) from None
    try:
        command(prog_name="moemem")
    except SystemExit as ending:
        # Freeing each object in turn is another tenth, and click has flushed all that it printed.
        # Only torch holds something that must be released in order.
        if isinstance(ending.code, int) and "torch" not in sys.modules:
            os._exit(ending.code)
        raise


if __name__ == "__main__":
    main()

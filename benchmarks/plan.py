"""`plan` for DeepSeek-V3 over every known GPU, beside one `estimate`, each as a whole process.

    python benchmarks/plan.py

Exits 1 if `plan` takes over 5 times as long.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile

MODEL = "deepseek-ai/DeepSeek-V3"
COMMANDS = {"estimate": [MODEL, "-tp", "8"], "plan": [MODEL, "--gpus", "64"]}
ROUNDS = 9
LIMIT = 5


def cpu_seconds(command: str, environment: dict[str, str]) -> float:
    """Processor time, which other work on the machine disturbs less than it does the clock."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    program = [sys.executable, "-c", "from moemem.cli.main import main; main()"]
    arguments = [*program, command, *COMMANDS[command]]
    subprocess.run(arguments, env=environment, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> int:
    with tempfile.TemporaryDirectory() as bytecode:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        rounds = [[cpu_seconds(name, environment) for name in COMMANDS] for _ in range(ROUNDS + 1)]
    # The first round compiles the bytecode that an installed package has.
    estimate, plan = map(statistics.median, zip(*rounds[1:], strict=True))
    print(f"estimate {estimate:.3f} s, plan {plan:.3f} s: {plan / estimate:.2f} times")
    return int(plan > LIMIT * estimate)


if __name__ == "__main__":
    sys.exit(main())

"""Time `estimate` as a whole process, beside a bare import of the libraries that it needs.

python benchmarks/startup.py
"""

import json
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

ROUNDS = 41
MOEMEM = str(Path(sys.executable).with_name("moemem"))
LARGE = "nvidia/MiniMax-M3-NVFP4"


def write_config(folder: Path, model: str, times: int = 1) -> str:
    """A bundled model's config as it is published, with an entry for each expert's matrices."""
    from moemem.sources.load import load_model

    config = load_model(model).config
    layers = config.get("quantization_config", {}).get("quantized_layers", {})
    for name in [name for name in layers if ".experts.0." in name]:
        for expert in range(config["text_config"]["num_local_experts"] * times):
            layers[name.replace(".experts.0.", f".experts.{expert}.")] = layers[name]
    path = folder / f"{model.split('/')[1]}-{times}.json"
    path.write_text(json.dumps(config, indent=2))
    return str(path)


def run(command: list[str]) -> tuple[float, float]:
    """Milliseconds and peak MiB."""
    silence = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    began = time.perf_counter()
    _, status, usage = os.wait4(
        os.posix_spawn(command[0], command, os.environ, file_actions=silence), 0
    )
    if status:
        raise SystemExit(f"{command} failed")
    return 1000 * (time.perf_counter() - began), usage.ru_maxrss / 1024


def compare(commands: dict[str, list[str]]) -> None:
    """Interleave the runs, so that a change in the machine's load falls on all alike."""
    rounds = [[run(command) for command in commands.values()] for _ in range(ROUNDS)]
    for column, name in enumerate(commands):
        milliseconds = statistics.median(row[column][0] for row in rounds)
        ratio = statistics.median(row[column][0] / row[0][0] for row in rounds)
        peak = max(row[column][1] for row in rounds)
        print(f"{name:46} {milliseconds:5.0f} ms  {ratio:4.2f}x  {peak:3.0f} MiB")
    print()


def main() -> None:
    imports = "import click, tabulate; from pydantic import BaseModel"
    bundled = ("nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "deepseek-ai/DeepSeek-V3", LARGE)
    compare(
        {"the imports alone": [sys.executable, "-c", imports]}
        | {model: [MOEMEM, "estimate", model] for model in bundled}
    )
    with tempfile.TemporaryDirectory() as folder:
        # A child's peak memory starts at its parent's, so this process must stay small.
        with ProcessPoolExecutor(1) as writer:
            models, times = ("Qwen/Qwen3-30B-A3B", LARGE, LARGE), (1, 1, 10)
            files = list(writer.map(partial(write_config, Path(folder)), models, times))
        compare(
            {f"a config of {os.path.getsize(f):,} bytes": [MOEMEM, "estimate", f] for f in files}
        )


if __name__ == "__main__":
    main()

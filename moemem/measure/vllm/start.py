"""Start the installed vLLM on dummy weights in a child process, and keep its log and counters."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from moemem.errors import UnsupportedError
from moemem.measure.processes import Checkpoint, running, write_checkpoint
from moemem.measure.vllm.readings import FOLDER_VARIABLE, PHASES, Readings, load_readings

START_SECONDS = 1800  # a first start compiles kernels for several minutes
_POLL_SECONDS = 0.1
_GPTQ_MODULES = "modules_in_block_to_quantize"
_CHILD = (sys.executable, "-u", "-m", "moemem.measure.vllm.child")
_FIRST_LINE = b"non-default args: {}\n"  # as a server's log begins, however soon the child dies
_VARIABLES = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "VLLM_LOGGING_LEVEL": "INFO"}
# The transports that this turns off map their peers' memory.
_LONE_RANK_VARIABLES = {
    "VLLM_ALLREDUCE_USE_SYMM_MEM": "0",
    "VLLM_ALLREDUCE_USE_FLASHINFER": "0",
    "VLLM_ALLREDUCE_USE_FLASHINFER_PCIE_IPC": "0",
    "VLLM_USE_NCCL_SYMM_MEM": "0",
    "VLLM_PP_TRANSPORT": "nccl",
}

PhaseProgress = Callable[[Sequence[str]], Iterable[str]]


class EngineRun(NamedTuple):
    log: str
    workers: list[Readings]  # of those that got as far as the GPU


def start_engine(
    model: Checkpoint,
    flags: Sequence[str],
    environment: Mapping[str, str],
    *,
    draft: Checkpoint | None = None,
    lone_rank: int | None = None,
    progress: PhaseProgress = iter,
) -> EngineRun:
    """Returns once the engine has started or failed, and is gone again.

    With `lone_rank`, only that rank starts. `progress` is advanced as each phase ends.
    """
    with tempfile.TemporaryDirectory(prefix="moemem-") as name:
        folder, log = Path(name), Path(name, "start.log")
        request = {
            "folder": name,
            "model": write_checkpoint(_with_gptq_modules(model), folder),
            "draft": draft and write_checkpoint(draft, folder),
            "flags": list(flags),
            "lone_rank": lone_rank,
        }
        variables = {**os.environ, **environment, **_VARIABLES, FOLDER_VARIABLE: name}
        variables |= _LONE_RANK_VARIABLES if lone_rank is not None else {}
        log.write_bytes(_FIRST_LINE)
        with running(_CHILD, request, variables, log) as child:
            _wait(child, folder, progress)
        return EngineRun(log.read_text(errors="replace"), load_readings(folder))


def _with_gptq_modules(model: Checkpoint) -> Checkpoint:
    """Unless the config lists them, vLLM finds GPTQ's modules in the weight files.

    With no such files, older releases build attention in 16 bits, and 0.35 quantizes every module.
    """
    quantization = model.config.get("quantization_config") or {}
    if quantization.get("quant_method") != "gptq" or quantization.get(_GPTQ_MODULES):
        return model
    every_module = {**quantization, _GPTQ_MODULES: [""]}  # they are matched as substrings
    return model._replace(config={**model.config, "quantization_config": every_module})


def _wait(child: "subprocess.Popen[bytes]", folder: Path, progress: PhaseProgress) -> None:
    deadline = time.monotonic() + START_SECONDS
    for phase, _ in enumerate(progress(PHASES)):
        while True:
            has_ended = child.poll() is not None
            if any(worker.phase > phase for worker in load_readings(folder)):
                break
            if has_ended:
                return
            if time.monotonic() > deadline:
                raise UnsupportedError(
                    f"vLLM had not started after {START_SECONDS} seconds, and was stopped."
                )
            time.sleep(_POLL_SECONDS)

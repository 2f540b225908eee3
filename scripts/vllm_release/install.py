"""Take a vLLM release from PyPI, with just enough beside it to construct models on a CPU.

All releases share one environment. Each adds its own sources, and the few packages whose version
decides a tensor's shape.
"""

import os
import re
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from scripts import wheels

# What importing vLLM needs. Its other requirements are CUDA libraries, which the probe fakes.
SHARED = [
    "torch==2.13.0",
    "aiohttp",
    "anthropic",
    "blake3",
    "cachetools",
    "cbor2",
    "cloudpickle",
    "diskcache",
    "einops",
    "fastapi<0.137",
    "frozendict",
    "gguf",
    "ijson",
    "jsonschema",
    "lark",
    "llguidance",
    "loguru",
    "mistral_common[image]",
    "msgspec",
    "numpy",
    "openai",
    "orjson",
    "oss-harmony",
    "partial-json-parser",
    "pillow",
    "prometheus_client",
    "protobuf",
    "psutil",
    "py-cpuinfo",
    "pybase64",
    "pydantic",
    "python-json-logger",
    "python-multipart",
    "pyyaml",
    "pyzmq",
    "regex",
    "requests",
    "scipy",
    "sentencepiece",
    "setproctitle",
    "tabulate",
    "tiktoken",
    "tqdm",
    "uvicorn",
    "uvloop",
    "watchfiles",
]
TRITON = "triton==3.9.0"
PINNED_BY_THE_WHEEL = ("compressed-tensors", "humming-kernels")
# Most wheels set no upper bound. The first release that takes each of these:
TRANSFORMERS = {
    "0.11": "transformers==4.57.6",
    "0.20": "transformers==5.5.4",
    "0.28": "transformers==5.25.1",
}
KEPT_SUFFIXES = (".py", ".json", "METADATA")


def is_release(text: str) -> bool:
    return bool(re.fullmatch(r"\d+\.\d+\.\d+", text)) and Version(text) >= Version(
        min(TRANSFORMERS)
    )


def sources(version: str, cache: Path) -> Path:
    """The folder that holds this release's `vllm` package, without its compiled parts."""
    folder = cache / f"vllm-{version}"
    return wheels.unpacked(f"vllm=={version}", folder, lambda name: name.endswith(KEPT_SUFFIXES))


def interpreter(version: str, cache: Path) -> tuple[Path, str]:
    """A Python, and the PYTHONPATH with which it imports this release."""
    python = wheels.environment(cache / "venv", SHARED, [TRITON])
    folder = sources(version, cache)
    wheel = PathDistribution(next(folder.glob("vllm-*.dist-info")))
    required = {each.name: each.specifier for each in map(Requirement, wheel.requires or ())}
    pins = [f"{name}{required[name]}" for name in PINNED_BY_THE_WHEEL if name in required]
    since = max((v for v in TRANSFORMERS if Version(v) <= Version(version)), key=Version)
    transformers = TRANSFORMERS[since]
    if transformers.partition("==")[2] not in required["transformers"]:
        transformers = f"transformers{required['transformers']}"
    path = [
        folder,
        *(wheels.installed_apart(python, pin, cache / pin, "--no-deps") for pin in pins),
        wheels.installed_apart(python, transformers, cache / transformers),
    ]
    return python, os.pathsep.join(map(str, path))

"""The GPUs that moemem knows."""

from dataclasses import dataclass
from functools import cache

from moemem.data import bundled_toml
from moemem.errors import InputError, did_you_mean
from moemem.units import GIB


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # 90 for compute capability 9.0
    memory_bytes: int  # the total that CUDA reports, which is below the nominal size


@cache
def known_gpus() -> tuple[Gpu, ...]:
    return tuple(
        Gpu(name, facts["capability"], round(facts["memory_gib"] * GIB))
        for name, facts in bundled_toml("gpus").items()
    )


def find_gpu(name: str) -> Gpu:
    gpus = {gpu.name: gpu for gpu in known_gpus()}
    if name not in gpus:
        raise InputError(f"Unknown GPU {name!r}.{did_you_mean(name, gpus)} See `moemem gpus`.")
    return gpus[name]

"""The GPUs that moemem knows.

`names` reads the names that people, nvidia-smi and clouds give them, `mig` and `instances` hold
their slices and the machines that they are rented in, and `local` asks this machine.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

from moemem.data import bundled_toml
from moemem.errors import InputError, MoememError
from moemem.units import GIB, MIB, ceil_div

USUAL_NODE_GPUS = 8
_MOST_STANDALONE_GPUS = 2  # a GH200 NVL2
SM90, SM100, SM120 = 9, 10, 12  # generations: Hopper, data-centre and desktop Blackwell
_MOST_MEMORY = 4096 * GIB
_MEMORY_UNITS = {"": GIB, "g": GIB, "gi": GIB, "gib": GIB, "mi": MIB, "mib": MIB}
_MEMORY_UNITS |= {"gb": 10**9, "mb": 10**6, "b": 1}


@dataclass(frozen=True)
class Gpu:
    """A kind of card, or a MIG slice of one."""

    name: str
    capability: int  # 90 for compute capability 9.0
    memory_bytes: int  # the total that CUDA reports, which is below the nominal size
    aliases: tuple[str, ...] = ()
    link: Literal["pcie", "nvlink", "nvlink_rack"] = "pcie"  # the last also joins a rack's nodes
    linked_gpus: int | None = None  # where NVLink is a bridge, which joins fewer than a node holds
    also_sold_as_pcie: bool = False  # under the same name, and with the same memory
    node_gpus: int = USUAL_NODE_GPUS
    multiprocessors: int = 132  # an H100's, for a card that is not listed
    shares_host_memory: bool = False
    is_mig_slice: bool = False  # a server cannot span two of them
    used_bytes: int = 0  # what a display or another process already holds
    count: int | None = None  # where the name gave one, as 8xH200 does

    @property
    def generation(self) -> int:
        return self.capability // 10

    @property
    def has_bfloat16(self) -> bool:
        return self.capability >= 80

    @property
    def has_fp8(self) -> bool:
        return self.capability >= 89

    @property
    def is_standalone(self) -> bool:
        """A machine of its own, and not one of a node's cards."""
        return self.node_gpus <= _MOST_STANDALONE_GPUS and self.link != "nvlink_rack"

    @property
    def has_fast_links(self) -> bool:
        """Between all the cards of a node, which then has a fast network too."""
        return self.link != "pcie" and not (self.linked_gpus or self.is_standalone)

    def nodes_for(self, gpus: int) -> int:
        return ceil_div(gpus, self.node_gpus)

    def tp_sizes(self, gpus: int) -> list[int]:
        """Those that divide so many GPUs, widest first. TP stays on a node, or an NVLink rack."""
        joined = USUAL_NODE_GPUS if self.link == "nvlink_rack" else self.node_gpus
        return [tp for tp in range(min(joined, USUAL_NODE_GPUS), 0, -1) if gpus % tp == 0]


@cache
def known_gpus() -> tuple[Gpu, ...]:
    return tuple(_listed_gpu(name, **facts) for name, facts in bundled_toml("gpus").items())


def _listed_gpu(name: str, memory_gib: float, aliases: Sequence[str] = (), **facts: Any) -> Gpu:
    return Gpu(name, memory_bytes=round(memory_gib * GIB), aliases=tuple(aliases), **facts)


def find_gpu(text: str) -> Gpu:
    """Takes `h100`, `8xH200`, a MIG slice, an instance type, or the description of a card."""
    if facts := bundled_toml("gpus").get(text):
        return _listed_gpu(text, **facts)
    from moemem.hardware.names import read_name

    return read_name(text)


def is_same_card(first: str, second: str) -> bool:
    """Whatever their counts. A name that is not known is no card."""
    try:
        return find_gpu(first).name == find_gpu(second).name
    except MoememError:
        return False


def reported_gpu(name: str, capability: int, memory_bytes: int) -> Gpu:
    """A card as its driver reports it. An unlisted one takes the facts of one of its generation."""
    from moemem.hardware.names import gpus_called

    listed = gpus_called(name)
    if len(listed) == 1:
        return replace(listed[0], capability=capability, memory_bytes=memory_bytes)
    alike = (gpu for gpu in known_gpus() if gpu.capability == capability)
    card = next(alike, Gpu(name, capability, memory_bytes))
    name = name.removeprefix("NVIDIA ").replace(" ", "-")
    return replace(card, name=name, memory_bytes=memory_bytes)


def with_memory(card: Gpu, total: str | float | None, used: str | float | None = None) -> Gpu:
    """The card as `--gpu-memory` and `--gpu-memory-used` have it."""
    if total is not None:
        card = replace(card, memory_bytes=parse_gpu_memory(total))
    if used is None:
        return card
    used_bytes = _size(used)
    if used_bytes is None or used_bytes > card.memory_bytes:
        raise InputError(
            f"Bad value {str(used)[:60]!r} for --gpu-memory-used: expected a size from 0 to the "
            f"card's {card.memory_bytes / GIB:.2f} GiB, such as 1.5, 1.5GiB or 900MiB."
        )
    return replace(card, used_bytes=used_bytes)


def parse_gpu_memory(size: str | float) -> int:
    total = _size(size)
    if total is None or not GIB < total <= _MOST_MEMORY:
        raise InputError(
            f"Bad value {str(size)[:60]!r} for --gpu-memory: expected one GPU's total, above 1 GiB "
            "and up to 4,096, such as 79.2, 79.2GiB or 81089MiB. A share is "
            "--gpu-memory-utilization."
        )
    return total


def _size(size: str | float) -> int | None:
    """A bare number is GiB, unless it is so large that it must be bytes."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *([a-z]*)", str(size).strip().lower())
    if not (match and match[2] in _MEMORY_UNITS):
        return None
    number = float(match[1])
    return round(number if number >= GIB else number * _MEMORY_UNITS[match[2]])

"""How vLLM groups the layers' pages into one pool of blocks (v1/core/kv_cache_utils.py)."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from moemem.units import ceil_div


class Retention(NamedTuple):
    """The blocks that one request holds in one group of layers."""

    block_size: int
    span: int | None = None  # the most tokens kept; None keeps all, and a recurrent state 0
    extra_blocks: int = 0
    shards: int = 1  # decode context parallelism deals the tokens out over ranks
    recurrent: bool = False
    in_flight: int = 0  # the tokens of `span` that only the running steps hold
    state_kind: type | None = None  # states of different shapes never share a group

    def blocks(self, length: int) -> int:
        kept = length if self.span is None else min(self.span, length)
        return ceil_div(kept, self.block_size * self.shards) + self.extra_blocks


class Page(NamedTuple):
    """One layer's part of a block."""

    bytes: int
    retention: Retention
    stage: int = 0


Group = Sequence[Page]


@dataclass(frozen=True)
class Pool:
    block_bytes: tuple[int, ...]  # on each pipeline stage; all stages get the same count of blocks
    groups: Counter[Retention]

    @property
    def recurrent(self) -> bool:
        return any(retention.recurrent for retention in self.groups)

    @property
    def block_size(self) -> int:
        return max(retention.block_size for retention in self.groups)

    def request_blocks(self, length: int) -> int:
        return sum(count * retention.blocks(length) for retention, count in self.groups.items())

    def short_request_blocks(self, drafts: int) -> int:
        """One in each group, and a recurrent state more for each draft token."""
        return sum(count * (1 + drafts * each.recurrent) for each, count in self.groups.items())

    def kept_blocks(self, length: int) -> int:
        """Of a request that decodes, and so has no chunk of its prompt in flight."""
        return sum(
            count * each._replace(span=each.span and each.span - each.in_flight).blocks(length)
            for each, count in self.groups.items()
        )

    @property
    def step_blocks(self) -> int:
        """For the tokens in flight, whichever requests they belong to."""
        return sum(n * ceil_div(each.in_flight, each.block_size) for each, n in self.groups.items())

    def longest_request(self, blocks: int, limit: int) -> int:
        return bisect_right(range(1, limit + 1), blocks, key=self.request_blocks)


def make_pool(pages: Sequence[Page], stages: int, rounding: float) -> Pool:
    kinds = _by_retention(pages)
    if len(kinds) == 1:
        groups = kinds
    elif any(len({page.bytes for page in kind}) > 1 for kind in kinds):
        groups = _packed_groups(kinds)
    else:
        groups = _even_groups(_by_retention(_with_equal_bytes(pages)), rounding)
    block_bytes = [max(_bytes_on(stage, group) for group in groups) for stage in range(stages)]
    return Pool(tuple(block_bytes), Counter(group[0].retention for group in groups))


def _by_retention(pages: Iterable[Page]) -> list[Group]:
    kinds = defaultdict(list)
    for page in pages:
        kinds[page.retention].append(page)
    return list(kinds.values())


def _bytes_on(stage: int, group: Group) -> int:
    return sum(page.bytes for page in group if page.stage == stage)


def _with_equal_bytes(pages: Sequence[Page]) -> Iterable[Page]:
    """A smaller page holds more tokens where that comes out even, and is padded otherwise."""
    size = max(page.bytes for page in pages)
    for page in pages:
        retention = page.retention
        if page.bytes < size and size % page.bytes == 0 and not retention.recurrent:
            retention = retention._replace(block_size=retention.block_size * size // page.bytes)
        yield Page(size, retention, page.stage)


def _even_groups(kinds: list[Group], rounding: float) -> list[Group]:
    """Groups as large as the rarest kind, or as the commonest if that is only a little larger."""
    fewest, most = min(map(len, kinds)), max(map(len, kinds))
    size = most if most < fewest * rounding else fewest
    return [group for kind in kinds for group in _dealt(kind, ceil_div(len(kind), size))]


def _packed_groups(kinds: list[Group]) -> list[Group]:
    """Where one kind mixes page sizes, as with an indexer, the others fill blocks of its size.

    vLLM picks the split that pads least (`_get_packed_kv_cache_groups`). For every layout that was
    compared with it, that is the fewest groups that fit such a block, as here.
    """
    stages = {page.stage for kind in kinds for page in kind}
    mixed = [kind for kind in kinds if len({page.bytes for page in kind}) > 1]
    block = max(_bytes_on(stage, kind) for kind in mixed for stage in stages)
    if len(mixed) == 1 and all(kind[0].retention.span != 0 for kind in kinds):
        return _least_padded_groups(kinds, mixed[0])
    groups: list[Group] = []
    for kind in kinds:
        if kind in mixed:
            groups.append(kind)
        else:
            widest = max(_bytes_on(stage, kind) for stage in stages)
            per_block = max(1, block // kind[0].bytes) * kind[0].bytes
            groups += _dealt(kind, ceil_div(widest, per_block))
    return groups


def _least_padded_groups(kinds: list[Group], mixed: Group) -> list[Group]:
    """With no state among them, all groups have as many layers, and the mixed kind stays whole."""
    others = [kind for kind in kinds if kind is not mixed]
    counts = [len(mixed) // len({page.bytes for page in mixed}), *map(len, others)]
    sizes = range(max(counts), counts[0] - 1, -1)
    size = min(sizes, key=lambda size: sum(-count % size for count in counts))
    return [mixed, *(group for kind in others for group in _dealt(kind, ceil_div(len(kind), size)))]


def _dealt(pages: Group, groups: int) -> list[Group]:
    return [pages[first::groups] for first in range(groups)]

"""How vLLM deals layers out to pipeline stages, and experts to ranks."""

from itertools import accumulate, pairwise

from moemem.engines.vllm.build import Build
from moemem.errors import Refused
from moemem.model.blocks.feed_forward import Experts
from moemem.units import round_up
from moemem.weights.layout import Rank


def stage_layers(layers: int, build: Build) -> list[range]:
    """The layers of each pipeline stage (distributed/utils.py)."""
    stages = build.layout.pp
    share, extra = divmod(layers, stages)
    # The last stage holds the head, so leftovers go to those just before it.
    sizes = [share + (stages - 1 - extra <= stage < stages - 1) for stage in range(stages)]
    if stages > 1 and (asked := dict(build.variables).get("VLLM_PP_LAYER_PARTITION")):
        words = [word.strip() for word in asked.split(",")]
        sizes = [int(word) for word in words if word.isascii() and word.isdigit() and len(word) < 9]
        if len(sizes) != len(words) or len(sizes) != stages or sum(sizes) != layers:
            raise Refused(
                f"VLLM_PP_LAYER_PARTITION must be {stages} numbers that add up to {layers}."
            )
    return [range(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def physical_experts(block: Experts, build: Build) -> int:
    """All the experts that are stored across the ranks, redundant copies included."""
    ranks = build.layout.ep
    count = block.count + build.num_redundant_experts
    if not build.enable_eplb or count % ranks == 0:
        return count
    if build.release.weights.rounds_up_redundant_experts and count == block.count:
        return round_up(count, ranks)
    raise Refused(
        f"EPLB needs the {count} experts, redundant ones included, to divide evenly over {ranks} "
        f"ranks. Set num_redundant_experts to {round_up(count, ranks) - block.count}."
    )


def local_experts(count: int, build: Build, rank: Rank) -> int:
    """The first ranks take one more where they do not divide evenly, and the last may get none."""
    layout = build.layout
    share, extra = divmod(count, layout.ep)
    return share + (rank.dp * layout.tp + rank.tp < extra)


def local_expert_width(width: int, build: Build) -> int:
    ranks = build.layout.expert_tp
    if width % ranks:
        raise Refused(
            f"Without expert parallelism each expert's {width} channels are split over TP × DP, "
            f"and {ranks} ranks do not divide them."
        )
    return width // ranks

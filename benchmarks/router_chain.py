"""Time the router chain at MiniMax-M3's shape: plainly, with PDL, and as vLLM runs it.

python benchmarks/router_chain.py
"""

from collections.abc import Callable

import torch
from graph_timing import paired_microseconds

from moemem.measure.device import is_installed
from moemem.measure.layer.router import route
from moemem.measure.layer.tensors import Gating

TOKENS, HIDDEN, EXPERTS, TOP_K = 4, 6144, 128, 4


def chains(matrices: int) -> dict[str, Callable[[int], object]]:
    x = torch.randn(TOKENS, HIDDEN, dtype=torch.bfloat16, device="cuda")
    routers = torch.randn(matrices, EXPERTS, HIDDEN, device="cuda") / HIDDEN**0.5
    gating = Gating(TOP_K, "sigmoid")
    steps: dict[str, Callable[[int], object]] = {
        "plain": lambda repeat: route(x, routers[repeat % matrices], gating, pdl=False),
        "PDL": lambda repeat: route(x, routers[repeat % matrices], gating),
    }
    if is_installed("vllm"):
        steps["vLLM"] = lambda repeat: vllm_chain(x, routers[repeat % matrices])
    return steps


def vllm_chain(x: torch.Tensor, router: torch.Tensor) -> None:
    from vllm import _custom_ops as ops

    experts, rows = x.new_empty((2, TOKENS, TOP_K), dtype=torch.int32)
    weights = router.new_empty((TOKENS, TOP_K))
    ops.topk_sigmoid(weights, experts, rows, ops.fp32_router_gemm(x, router), True)


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for label, matrices in (("hot", 1), ("rotating", 64)):
        times = paired_microseconds(chains(matrices), repeats=256, rounds=200)
        figures = [f"{name} {time:.3f} us" for name, time in times.items()]
        ratios = [f"PDL/{name} {times['PDL'] / times[name]:.3f}" for name in times if name != "PDL"]
        print(f"{label}: {', '.join(figures + ratios)}")

"""Time our two grouped GEMMs beside torch's.

python benchmarks/grouped_gemm.py

torch's is timed bare: its rows arrive permuted, it has one scale a row, and no activation follows.
Ours gathers its rows, applies block scales, and for w13 also activates and quantizes.
"""

from collections.abc import Callable

import torch
from graph_timing import paired_microseconds

from moemem.measure.layer.batches import make_batch, random_routing
from moemem.measure.layer.experts import fastest_alignment
from moemem.measure.layer.gemm import contract, expand, quantize
from moemem.measure.layer.permute import permute
from moemem.measure.layer.tensors import FP8, Matrices, Shape, random_weights

CUDA = torch.device("cuda")
SHAPES = {
    "Qwen3-30B-A3B": Shape(128, 128, top_k=8, hidden=2048, intermediate=768, gated=True),
    "Nemotron-3-Nano": Shape(128, 128, top_k=6, hidden=2688, intermediate=1856, gated=False),
}


def torch_gemm(matrices: Matrices, experts: torch.Tensor) -> Callable[[int], object]:
    values = matrices.values.flatten(1, 2)
    sizes = experts.flatten().bincount(minlength=len(values))
    ends = ((sizes + 15) // 16 * 16).cumsum(0).int()
    rows = torch.randn(int(ends[-1]), values.shape[2], device=CUDA).to(FP8)
    scales = torch.ones(len(rows), device=CUDA), torch.ones(values.shape[:2], device=CUDA)
    return lambda _: torch._scaled_grouped_mm(
        rows, values.mT, *scales, offs=ends, out_dtype=torch.bfloat16, use_fast_accum=True
    )


def gemms(shape: Shape, tokens: int) -> dict[str, Callable[[int], object]]:
    w13, w2 = random_weights(shape, CUDA)
    x, routes = make_batch(random_routing(shape, tokens), shape.hidden, torch.bfloat16, CUDA)
    groups, rows = permute(routes, shape.experts, fastest_alignment(shape, tokens)), quantize(x)
    activations = expand(rows, w13, groups, shape.top_k)
    return {
        "w13": lambda _: expand(rows, w13, groups, shape.top_k),
        "torch's w13": torch_gemm(w13, routes.experts),
        "w2": lambda _: contract(activations, w2, groups, x.dtype),
        "torch's w2": torch_gemm(w2, routes.experts),
    }


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for model, shape in SHAPES.items():
        for tokens in (4, 512, 8192):
            times = paired_microseconds(gemms(shape, tokens), repeats=4, rounds=20)
            print(
                f"{model}, {tokens} tokens:", ", ".join(f"{n} {t:.1f} us" for n, t in times.items())
            )

"""Time GPU work under CUDA graphs, in paired runs."""

import statistics
from collections.abc import Callable, Mapping

import torch


def paired_microseconds(
    steps: Mapping[str, Callable[[int], object]], repeats: int, rounds: int
) -> dict[str, float]:
    """The median time of each step, which is given its repetition's number.

    The steps take turns, so that all meet the same clocks and heat. A plain kernel ends each
    repetition, so that none overlaps the next.
    """
    graphs = {name: _capture(step, repeats) for name, step in steps.items()}
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, (graph, _) in graphs.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            times[name].append(start.elapsed_time(end) * 1000 / repeats)
    return {name: statistics.median(values) for name, values in times.items()}


def _capture(
    step: Callable[[int], object], repeats: int
) -> tuple[torch.cuda.CUDAGraph, torch.Tensor]:
    """The graph, and the tensor that must live as long as it does."""
    boundary = torch.zeros(1, dtype=torch.float32, device="cuda")
    step(0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for repeat in range(repeats):
            step(repeat)
            boundary.add_(1)
    return graph, boundary

"""Regenerate constants.toml and setups.tsv in model_specs/vllm/fitted/ from the runs there.

    python -m scripts.fit_constants             write the constants
    python -m scripts.fit_constants --accuracy  the blind error, and that with each model left out

Each run that a constant bears on is solved for it, given the constants before it in `UNKNOWNS`.
The constant is the median of the solutions. Its range is their span, less the outermost twentieth
at each end. Solutions from n models leave n - 1 gaps, and one more such gap is added at each end:
that is how far the ends of an even spread are expected to lie beyond a sample of it. One model
alone gives half the median either way.
"""

import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tabulate import tabulate

from moemem.budget.fitted import Constant
from moemem.budget.terms import Amount
from moemem.engines.vllm.memory.evidence import SETUPS, setup_of
from moemem.engines.vllm.memory.fitted import Constants
from moemem.units import GIB, MIB
from scripts.recorded_runs import FITTED, Run, read_runs

CONSTANTS = FITTED / "constants.toml"
_RUNS_FOR_AN_OUTLIER = 20
_STEP = 1 / 16  # of a guess, over which a slope is taken


Signs = Mapping[str, int]  # a signed sum of a run's figures, which must have the first of them


class Unknown(NamedTuple):
    meaning: str
    guess: float  # near the answer, since the slopes are taken there
    sums: Sequence[Signs]  # that isolate it, from the one that does so best
    without: tuple[str, ...] = ()  # runs that also involve these unknowns are not used


class _Equation(NamedTuple):
    miss: int  # of the prediction, with every constant at its guess
    slopes: Mapping[str, float]  # of the prediction, by constant


_FREE, _WEIGHTS = [{"free_at_start": 1}], [{"weights": 1}]
_PEAK = [{"peak_activation": 1, "graphs_in_peak": -1}]
_GRAPHS, _ESTIMATE = [{"graphs": 1}], [{"graph_estimate": 1}]
_OUTSIDE_TORCH = [{"non_torch": 1}, {"consumed": 1, "weights": -1}]
_REST = [{"kv_cache": 1, "weights": 1, "transient_headroom": 1, "charged_graphs": 1}]
_OF_LINKS = ("nvlink_buffer_bytes", "pcie_buffer_bytes")
# With unified memory, whatever the host takes meanwhile is counted among the graphs.
_BESIDE_GRAPHS = ("graph_nccl_bytes", "draft_graph_bytes", "host_growth_bytes")
_BESIDE_ESTIMATE = ("sm100_first_capture_bytes", "sparse_first_capture_bytes", "host_growth_bytes")
UNKNOWNS = {
    "context_bytes": Unknown(
        "The CUDA context", 500 * MIB, _FREE, without=("cublas_bytes", "communicator_bytes")
    ),
    "cublas_bytes": Unknown("cuBLAS's handles", 200 * MIB, _FREE, without=("communicator_bytes",)),
    "communicator_bytes": Unknown("One NCCL communicator", 500 * MIB, _FREE),
    "loading_slack_bytes": Unknown(
        "Allocator slack, and cuBLAS's workspace", 32 * MIB, _WEIGHTS, ("repacked_layer_bytes",)
    ),
    "repacked_layer_bytes": Unknown("Allocator slack in a repacked layer", MIB, _WEIGHTS),
    "eager_scale": Unknown("The forward peak over its formula, in eager mode", 1, _PEAK),
    "compiled_scale": Unknown("The same under torch.compile", 1, _PEAK),
    "encoder_scale": Unknown("The same for the vision encoder", 1, _PEAK),
    "reservation_scale": Unknown(
        "A real step's reservation over its formula", 1, [{"transient_headroom": 1}]
    ),
    "graph_layer_bytes": Unknown(
        "One layer of one CUDA graph", MIB / 5, _GRAPHS, ("graph_fork_bytes", *_BESIDE_GRAPHS)
    ),
    "graph_fork_bytes": Unknown(
        "One fork of a graph, for shared experts", MIB / 10, _GRAPHS, _BESIDE_GRAPHS
    ),
    "graph_nccl_bytes": Unknown("One call of NCCL in a CUDA graph", MIB / 8, _GRAPHS),
    "draft_graph_bytes": Unknown("A draft's own graphs", 100 * MIB, _GRAPHS, ("graph_nccl_bytes",)),
    "graph_estimate_share": Unknown(
        "vLLM's estimate of its graphs, over their formula", 1, _ESTIMATE, _BESIDE_ESTIMATE
    ),
    "sm100_first_capture_bytes": Unknown(
        "What FlashInfer's attention sets up in the first capture",
        400 * MIB,
        _ESTIMATE,
        without=("sparse_first_capture_bytes",),
    ),
    "sparse_first_capture_bytes": Unknown("The same for sparse attention", GIB, _ESTIMATE),
    "graph_capture_ratio": Unknown(
        "The real graphs over vLLM's estimate", 1, [{"late_graphs": 1}], _BESIDE_ESTIMATE
    ),
    "runtime_peak_bytes": Unknown("Libraries, to 0.26", 200 * MIB, _OUTSIDE_TORCH, _OF_LINKS),
    "runtime_consumed_bytes": Unknown(
        "Libraries and allocator, 0.27 to 0.33", 200 * MIB, _OUTSIDE_TORCH, _OF_LINKS
    ),
    "runtime_after_warm_up_bytes": Unknown("The same from 0.34", 200 * MIB, _REST, _OF_LINKS),
    "nvlink_buffer_bytes": Unknown("One group's buffers over NVLink", GIB, _OUTSIDE_TORCH + _REST),
    "pcie_buffer_bytes": Unknown("The same over PCIe", 100 * MIB, _OUTSIDE_TORCH + _REST),
    "host_growth_bytes": Unknown("What a start takes of unified memory", GIB, _REST),
}
_GUESSES = Constants(**{name: Constant(*[each.guess] * 3) for name, each in UNKNOWNS.items()})


@cache
def _at_guesses(run: Run, raised: str | None = None) -> dict[str, int]:
    """A run's predicted figures, where one constant may be a step above its guess."""
    changes = {raised: Constant(*[UNKNOWNS[raised].guess * (1 + _STEP)] * 3)} if raised else {}
    return {name: size.bytes for name, size in run.predict(_GUESSES._replace(**changes)).items()}


@cache
def _equation(run: Run, name: str) -> _Equation | None:
    """The figures are linear in the constants, near enough."""
    _, guess, sums, _ = UNKNOWNS[name]
    signs = next((signs for signs in sums if next(iter(signs)) in run.observed), {})

    def summed(figures: Mapping[str, int]) -> int:
        return sum(sign * figures[each] for each, sign in signs.items() if each in run.observed)

    if "kv_cache" in signs and any(term.kind == "assumed" for term in run.ledger(_GUESSES).terms):
        return None  # what a guess misses would be laid on this constant
    at_guesses = summed(_at_guesses(run))
    slopes = {
        each: (summed(_at_guesses(run, each)) - at_guesses) / (unknown.guess * _STEP)
        for each, unknown in UNKNOWNS.items()
    }
    # A scale cannot be told from a peak that is mostly something else.
    if not signs or abs(slopes[name] * guess) < (at_guesses / 4 if sums is _PEAK else MIB):
        return None
    return _Equation(summed(run.observed) - at_guesses, slopes)


def solve(run: Run, name: str, constants: Constants) -> float:
    equation = _equation(run, name)
    assert equation
    moved = {each: getattr(constants, each).value - UNKNOWNS[each].guess for each in UNKNOWNS}
    explained = sum(slope * moved[each] for each, slope in equation.slopes.items() if each != name)
    return max(0, UNKNOWNS[name].guess + (equation.miss - explained) / equation.slopes[name])


def isolates(run: Run, name: str) -> bool:
    others = (_equation(run, other) for other in UNKNOWNS[name].without)
    return _equation(run, name) is not None and not any(others)


def fit_constants(runs: Sequence[Run]) -> dict[str, tuple[Constant, int]]:
    """Each constant, and the number of runs that speak for it."""
    constants, counts = _GUESSES, {}
    for name in UNKNOWNS:
        solved = {run: solve(run, name, constants) for run in runs if isolates(run, name)}
        counts[name] = len(solved)
        if solved:
            constants = constants._replace(**{name: _constant(solved)})
    return {name: (getattr(constants, name), counts[name]) for name in UNKNOWNS}


def _constant(solved: Mapping[Run, float]) -> Constant:
    values, models = sorted(solved.values()), len({run.model for run in solved})
    likely, outliers = statistics.median(values), len(values) // _RUNS_FOR_AN_OUTLIER
    low, high = values[outliers], values[-1 - outliers]
    doubt = (high - low) / (models - 1) if models > 1 else likely / 2
    return Constant(
        *(float(f"{value:.3g}") for value in (likely, max(0, low - doubt), high + doubt))
    )


def as_toml(fitted: Mapping[str, tuple[Constant, int]]) -> str:
    sections = ["# Written by scripts/fit_constants.py from the runs beside it. Do not edit.\n"]
    for name, (constant, runs) in fitted.items():
        values = "".join(f"{key} = {value:g}\n" for key, value in constant._asdict().items())
        sections.append(f"# {UNKNOWNS[name].meaning}.\n[{name}]\n{values}runs = {runs}\n")
    return "\n".join(sections)


def as_setups(runs: Sequence[Run]) -> str:
    """One line for each distinct set-up of which the whole budget was seen."""
    first: dict[tuple[str, ...], str] = {}
    for run in (run for run in runs if "kv_cache" in run.observed):
        setup = setup_of(run.worker)
        first.setdefault((run.kind, *setup.values()), run.id)
    rows = [("id", "kind", *setup), *((name, *aspects) for aspects, name in first.items())]
    return "".join("\t".join(row) + "\n" for row in rows)


def held_out(runs: Sequence[Run]) -> dict[Run, Amount]:
    """Each run's main figure, as predicted without any run of its model."""
    predicted = {}
    for model in dict.fromkeys(run.model for run in runs):
        fitted = fit_constants([run for run in runs if run.model != model])
        constants = Constants(**{name: constant for name, (constant, _) in fitted.items()})
        for run in (run for run in runs if run.model == model and run.figure in run.observed):
            predicted[run] = run.predict(constants)[run.figure]
    return predicted


GROUPS: dict[str, Callable[[Run], bool]] = {
    "Whole starts": lambda run: run.kind == "whole",
    "One rank of a larger layout": lambda run: run.kind == "rank",
    "Public, one GPU": lambda run: run.kind == "public" and run.deployment.layout.gpus == 1,
    "Public, several GPUs": lambda run: run.kind == "public" and run.deployment.layout.gpus > 1,
    "All of these in the default mode": lambda run: run.kind != "torch" and run.is_default_mode,
    "Shortened models' peaks": lambda run: run.kind == "torch",
}


def outcomes(predicted: Mapping[Run, Amount], group: str) -> list[tuple[Amount, int]]:
    return [(got, run.observed[run.figure]) for run, got in predicted.items() if GROUPS[group](run)]


def accuracy(runs: Sequence[Run]) -> str:
    blind = {run: run.blind[run.figure] for run in runs if run.blind}
    rows = [
        (method, group, *_summary(pairs))
        for method, predicted in (("Blind", blind), ("Left out", held_out(runs)))
        for group in GROUPS
        if (pairs := outcomes(predicted, group))
    ]
    columns = "Runs", "Median error", "Median, GiB", "Worst, GiB", "In range", "Median range, GiB"
    return tabulate(rows, ("", *columns))


def _summary(pairs: Sequence[tuple[Amount, int]]) -> tuple[str, ...]:
    rounding = GIB // 100  # of the logs
    misses = [abs(got.bytes - real) / GIB for got, real in pairs]
    covered = sum(got.low - rounding <= real <= got.high + rounding for got, real in pairs)
    return (
        f"{statistics.median(abs(got.bytes / real - 1) for got, real in pairs):.2%}",
        f"{statistics.median(misses):.2f}",
        f"{max(misses):.2f}",
        f"{covered} of {len(pairs)}",
        f"{statistics.median(got.high - got.low for got, _ in pairs) / GIB:.2f}",
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["--accuracy"]:
        print(accuracy(read_runs()))
    else:
        CONSTANTS.write_text(as_toml(fit_constants(read_runs())), encoding="utf-8")
        SETUPS.write_text(as_setups(read_runs()), encoding="utf-8")

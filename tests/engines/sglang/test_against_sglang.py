"""constructed.tsv holds what SGLang's own code builds and sizes on the meta device, for one rank.

`room` is the free memory after loading less the share outside the fraction, which was an input
there. starts.tsv holds real starts of 0.5.17 on one H100.
"""

import csv
import subprocess
import sys
from pathlib import Path

import pytest

import moemem
from moemem.api.inputs import load_source, load_workload, make_deployment
from moemem.engines.sglang.memory.inside import image_cache_bytes
from moemem.engines.sglang.memory.start import simulate
from moemem.units import GIB
from tests.support import SHARED, needs_shared


def cases(name):
    with Path(__file__).with_name(name).open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    labels = ("model", "sglang", "gpu", "flags", "rank")
    return [pytest.param(row, id=" ".join(row.get(key, "") for key in labels)) for row in rows]


@pytest.mark.parametrize("case", cases("constructed.tsv"))
def test_tensors_defaults_and_pools(case):
    where = {"engine": "sglang", "engine_version": case["sglang"], "gpu": case["gpu"]}
    flags, rank = case["flags"].split(), int(case["rank"])
    weights = moemem.estimate(case["model"], flags=flags, rank=rank, **where).weights
    if case["w13"] == "refused":
        assert weights is None
        return
    assert (weights.w13_bytes, weights.w2_bytes) == (int(case["w13"]), int(case["w2"]))
    assert weights.expert_bytes == pytest.approx(int(case["experts"]), rel=1e-4)
    assert weights.parameter_bytes == pytest.approx(int(case["parameters"]), rel=1e-3)

    deployment = make_deployment(flags=flags, **where)
    workload, _ = load_workload(load_source(case["model"], deployment), deployment, 1)
    stage = simulate(workload, deployment).stages[deployment.layout.rank(rank).pp]
    resolved = stage.worker.resolved
    assert resolved.mem_fraction_static == pytest.approx(float(case["fraction"]), abs=6e-5)
    assert resolved.page_size == int(case["page"])
    reserved = image_cache_bytes(stage.worker) * deployment.rules.reserves_for_images
    pools = stage.sizer.pools(int(case["room"]) - reserved)
    assert pools.requests == pytest.approx(int(case["requests"]), rel=0.003)
    assert pools.tokens * bool(pools.requests) == pytest.approx(int(case["tokens"]), rel=0.003)


@pytest.mark.parametrize("case", cases("starts.tsv"))
def test_real_starts(case):
    result = moemem.fit(
        case["model"], flags=case["flags"], engine="sglang", engine_version="0.5.17", gpu="H100"
    )
    causes = {"oom_load": "loading", "no_kv_room": "no_kv_room", "oom_serving": "under_load"}
    if case["outcome"] != "started":
        assert result.verdict == "does_not_fit"
        (failure,) = result.failures
        # Where running out while loading is only likely, the failure that is certain is named.
        is_likely = result.weights.load_peak_bytes > result.total_bytes
        assert failure.cause == causes[case["outcome"]] or (
            is_likely and case["outcome"] == "oom_load"
        )
        return
    assert result.verdict == "fits"
    assert result.kv_cache.tokens == pytest.approx(int(case["tokens"]), rel=0.045)
    assert result.settings.max_num_seqs == pytest.approx(int(case["requests"]), rel=0.02)
    for figure in ("weights", "graphs"):
        predicted, logged = result.logged[figure], float(case[f"{figure}_gib"])
        assert predicted.low_bytes / GIB - 0.02 <= logged <= predicted.high_bytes / GIB + 0.02
    if case["free_gib"] != "-":
        assert result.unused_bytes / GIB == pytest.approx(float(case["free_gib"]), abs=1.6)


def test_the_default_fraction_does_not_move_with_what_the_driver_keeps_back():
    # Under driver 580, CUDA counts 81,079 MiB of an H100, and SGLang still chose 0.83.
    where = {"engine": "sglang", "engine_version": "0.5.17", "gpu": "H100"}
    result = moemem.fit("Qwen/Qwen1.5-MoE-A2.7B", gpu_memory="81079MiB", **where)
    assert result.settings.gpu_memory_utilization == 0.83


@needs_shared
@pytest.mark.parametrize("name", ["sglang-weights", "sglang-starts", "sglang-speed"])
def test_the_targets_hold(name):
    command = [sys.executable, SHARED / "score.py", name]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout

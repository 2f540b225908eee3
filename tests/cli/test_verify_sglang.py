"""`verify --gpu --backend sglang`, with a script in the place of SGLang's process."""

import json
import os
import sys

import pytest

import moemem
from moemem.hardware import find_gpu
from moemem.measure.device import is_installed
from moemem.measure.sglang import runs
from tests.engines.sglang.test_sglang_log import LOADED, OOM, POOLS, READY
from tests.support import run

QWEN = "Qwen/Qwen3-30B-A3B"
NANO = "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16"
REQUEST = """
import json, os, pathlib, sys, time
from moemem.measure.sglang.child import finish
seen = json.load(sys.stdin)
os.chdir(seen["folder"])
seen |= dict(files={file.name: file.read_text() for file in pathlib.Path(seen["model"]).iterdir()})
seen |= dict(argv=sys.argv, offline=os.environ["HF_HUB_OFFLINE"], pid=os.getpid())
pathlib.Path(sys.argv[1]).write_text(json.dumps(seen))
"""
# Nemotron-3-Nano's experts as 0.5.17 leaves them under --quantization fp8, with w13 doubled.
DOUBLED = """
import torch
from moemem.measure.experts import survey
from moemem.measure.sglang.experts import moe_layers
def experts():
    module = torch.nn.Module()
    module.quant_method = None
    for name, shape in dict(w13=(128, 3712, 2688), w2=(128, 2688, 1856)).items():
        weight = torch.empty(shape, dtype=torch.float8_e4m3fn, device="meta")
        setattr(module, f"{name}_weight", torch.nn.Parameter(weight, False))
        setattr(module, f"{name}_weight_scale", torch.nn.Parameter(torch.empty(128, device="meta")))
    return torch.nn.ModuleDict({"experts": module})
kinds = dict(seen["kinds"])
model = torch.nn.ModuleDict({"layers": torch.nn.ModuleDict({str(i): experts() for i in kinds})})
finish(survey(moe_layers(model), kinds, torch.device("meta")))
"""


def printing(log, **chosen):
    return f"print({log!r}, flush=True)\n" + f"finish({chosen})" * bool(chosen)


@pytest.fixture
def verify(monkeypatch, tmp_path):
    monkeypatch.setattr("moemem.hardware.local.local_gpu", lambda: find_gpu("H100"))
    api = sys.modules[moemem.verify.__module__]
    for module in (api, api.sglang_start):
        monkeypatch.setattr(module, "installed_version", lambda _: "0.5.17")

    def verify(script, *arguments):
        child = (sys.executable, "-c", REQUEST + script, str(tmp_path / "seen"))
        monkeypatch.setattr(runs, "_CHILD", child)
        return run("verify", "--gpu", "--backend", "sglang", *arguments)

    verify.api, verify.seen = api, lambda: json.loads((tmp_path / "seen").read_text())
    return verify


@pytest.fixture
def layers(verify, monkeypatch):
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers")
    monkeypatch.setattr(verify.api, "cuda_device", lambda: torch.device("meta"))
    monkeypatch.setattr(verify.api, "gpu_of", lambda _: find_gpu("H100"))
    monkeypatch.setattr("moemem.api.verify.layers.installed_version", lambda _: "0.5.17")
    return verify


@pytest.mark.parametrize(
    ("version", "status", "excess"), [("0.5.17", 0, 0), ("1.0.1", 1, 638582784)]
)
def test_a_doubled_w13_matches_only_the_releases_that_have_it(layers, version, status, excess):
    result = layers(DOUBLED, NANO, "--engine-version", version, "--json")
    [check] = json.loads(result.stdout)["models"][0]["checks"]
    assert (result.exit_code, check["backend"]) == (status, "sglang")
    assert check["total"]["difference_bytes"] == excess
    assert layers.seen()["flags"] == ["--quantization", "fp8"]


def test_a_child_that_cannot_build_the_model_is_no_pass(layers):
    result = layers(printing("ImportError: no sgl_kernel"), NANO, "--tp", 2, "--rank", 1)
    assert (result.exit_code, layers.seen()["rank"]) == (2, 1)
    assert "no sgl_kernel" in " ".join(result.stdout.split())


def test_a_foreseen_start_passes_and_shows_its_tokens(verify):
    script = printing(LOADED + POOLS + READY, max_total_num_tokens=89574, page_size=1)
    result = verify(script, "--engine", QWEN, "--json")
    answer = json.loads(result.stdout)
    tokens, page = answer["models"][0]["start"]["choices"]
    assert (result.exit_code, answer["engine"], page["predicted"]) == (0, "sglang", 1)
    assert tokens["predicted"] == pytest.approx(tokens["chosen"], rel=0.01)


@pytest.mark.parametrize(
    ("log", "status"),
    [
        (LOADED + POOLS.replace("4.10", "3.00") + READY, 1),
        (LOADED + POOLS + OOM, 1),
        ("ImportError: no sgl_kernel", 2),
        ("", 2),
    ],
)
def test_another_size_or_outcome_fails_and_another_error_proves_nothing(verify, log, status):
    assert verify(printing(log), "--engine", QWEN).exit_code == status


def test_sglang_gets_the_config_alone(verify):
    overrides = json.dumps({"auto_map": {"AutoConfig": "x.X"}, "mark": 1})
    flags = ("--api-key", "sk-12345", "--json-model-override-args", overrides)
    result = verify(printing(LOADED + POOLS + READY), "--engine", QWEN, *flags)
    seen = verify.seen()
    assert (list(seen["files"]), seen["offline"]) == (["config.json"], "1")
    assert {"auto_map", "mark"} & json.loads(seen["files"]["config.json"]).keys() == {"mark"}
    assert "sk-12345" not in result.output + str(seen["argv"])


def test_a_start_that_hangs_is_stopped(verify, monkeypatch):
    monkeypatch.setattr(runs, "START_SECONDS", 10)
    result = verify("time.sleep(600)", "--engine", QWEN)
    assert (result.exit_code, "had not finished" in result.stderr) == (2, True)
    with pytest.raises(ProcessLookupError):
        os.kill(verify.seen()["pid"], 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--engine", QWEN, "--tp", 2), "one GPU only"),
        (("--engine",), "needs a MODEL"),
        (("--engine", QWEN, "--rank", 1), "rank"),
        (("--engine", QWEN, "--record", "starts.jsonl"), "neither --forward nor --record"),
        ((QWEN, "--forward"), "neither --forward nor --record"),
    ],
)
def test_what_it_cannot_do_is_said_before_anything_starts(verify, arguments, message):
    result = verify("raise SystemExit", *arguments)
    assert (result.exit_code, message in " ".join(result.stderr.split())) == (2, True)


@pytest.mark.gpu
@pytest.mark.skipif(not is_installed("sglang"), reason="needs SGLang")
@pytest.mark.parametrize("arguments", [(NANO,), (f"{QWEN}-FP8",), (f"{QWEN}-FP8", "--engine")])
def test_the_installed_sglang_agrees(arguments):
    assert run("verify", "--gpu", "--backend", "sglang", *arguments).exit_code == 0

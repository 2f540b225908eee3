"""`verify --gpu --engine`, with a script in the place of vLLM's process."""

import json
import os
import sys

import pytest

import moemem
from moemem.hardware import find_gpu
from moemem.measure.device import is_installed
from moemem.measure.vllm import start as engine_start
from moemem.sources.hub import HubUnavailable
from moemem.sources.load import load_model
from tests.support import run

NANO = "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16"
FLAGS = (
    *("--quantization", "fp8", "--enforce-eager", "--max-model-len", 8192, "--max-num-seqs", 8),
    *("--max-num-batched-tokens", 16384, "--gpu-memory-utilization", 0.5),
)
SCRIPT = """
import json, os, pathlib, sys, time
seen = json.load(sys.stdin)
os.chdir(seen["folder"])
read = lambda folder: {file.name: file.read_text() for file in pathlib.Path(folder).iterdir()}
seen |= dict(files=read(seen["model"]), draft_files=seen["draft"] and read(seen["draft"]))
seen |= dict(argv=sys.argv, offline=os.environ["HF_HUB_OFFLINE"], pid=os.getpid())
pathlib.Path(sys.argv[1]).write_text(json.dumps(seen))
for worker in json.loads(sys.argv[4]):
    part = pathlib.Path(os.environ["MOEMEM_READINGS"], f"{worker['rank']}.part")
    part.write_text(json.dumps(worker))
    part.rename(part.with_suffix(".json"))
print(sys.argv[2], flush=True)
time.sleep(float(sys.argv[3]))
"""
STARTED = "init engine (profile, create kv cache, warmup model) took 9 s"


def log(weights_gib, kv_gib):
    ending = STARTED if kv_gib > 0 else "ValueError: No available memory for the cache blocks."
    return (
        f"Model loading took {weights_gib} GiB memory and 1.0 seconds\n"
        f"Available KV cache memory: {kv_gib} GiB\n{ending}"
    )


# The figures that these flags gave on an H100.
ON_0_29, ON_0_22 = log(30.18, 6.95), log(43.83, -6.96)


def worker(rank=0, shared_gpu=False, chosen=None, **counters):
    """What a worker leaves once it has warmed up."""
    facts = {"shared_gpu": shared_gpu, "chosen": chosen or {}, "counters": counters}
    return {"rank": rank, "phase": 4, **facts}


def only_model(result):
    [model] = json.loads(result.stdout)["models"]
    return model


@pytest.fixture
def start(monkeypatch, tmp_path):
    monkeypatch.setattr("moemem.hardware.local.local_gpu", lambda: find_gpu("H100"))
    monkeypatch.setattr("moemem.api.verify.start.visible_gpus", lambda: 1)

    def start(installed, output, *arguments, seconds=0, workers=(), model=NANO, flags=FLAGS):
        seen = str(tmp_path / "seen")
        child = (sys.executable, "-c", SCRIPT, seen, output, str(seconds), json.dumps(workers))
        monkeypatch.setattr(engine_start, "_CHILD", child)
        monkeypatch.setattr("moemem.api.verify.start.installed_version", lambda _: installed)
        return run("verify", "--gpu", "--engine", model, *flags, *arguments)

    start.seen = lambda: json.loads((tmp_path / "seen").read_text())
    return start


@pytest.mark.parametrize(
    ("installed", "output", "outcome"),
    [("0.29.0", ON_0_29, "started"), ("0.22.0", ON_0_22, "failed")],
)
def test_a_foreseen_start_or_failure_passes(start, installed, output, outcome):
    result = start(installed, output, "--json")
    [model] = json.loads(result.stdout)["models"]
    assert (result.exit_code, model["engine"]["outcome"]) == (0, outcome)


@pytest.mark.parametrize("output", [ON_0_22, log(33.0, 6.95), log(30.18, 2.0)])
def test_another_outcome_weight_or_cache_size_fails(start, output):
    result = start("0.29.0", output)
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (1, "FAILED.")


@pytest.mark.parametrize(
    "output", ["ImportError: No module named flashinfer", "Segmentation fault"]
)
def test_a_failure_of_another_kind_proves_nothing(start, output):
    result = start("0.29.0", output)
    assert result.exit_code == 2
    assert output in result.stderr


def test_gptq_is_started_with_its_attention_quantized(start):
    # Without the list, 0.25.1 loaded 16.86 GiB on an H100, of a checkpoint that has 15.6.
    start("0.25.1", ON_0_29, model="Qwen/Qwen3-30B-A3B-GPTQ-Int4", flags=())
    quantization = json.loads(start.seen()["files"]["config.json"])["quantization_config"]
    listed = quantization["modules_in_block_to_quantize"]
    assert any(name in "model.layers.0.self_attn.o_proj" for name in listed)


def test_vllm_gets_the_config_alone_with_no_way_to_remote_code(start):
    code = {"auto_map": {"AutoConfig": "x.X"}, "attn_implementation": "org/kernel", "mark": 1}
    result = start("0.29.0", ON_0_29, "--api-key", "sk-12345", "--hf-overrides", json.dumps(code))
    seen = start.seen()
    assert list(seen["files"]) == ["config.json"]
    assert code.keys() & json.loads(seen["files"]["config.json"]).keys() == {"mark"}
    assert (seen["offline"], seen["flags"][:2]) == ("1", ["--quantization", "fp8"])
    assert "sk-12345" not in result.output + str(seen["argv"])


def test_an_engine_that_hangs_is_stopped(start, monkeypatch):
    monkeypatch.setattr(engine_start, "START_SECONDS", 2)
    result = start("0.29.0", "", seconds=600)
    assert result.exit_code == 2
    assert "had not started after 2 seconds" in result.stderr
    with pytest.raises(ProcessLookupError):
        os.kill(start.seen()["pid"], 0)


@pytest.mark.parametrize(
    ("gpus", "arguments", "peers", "lone_rank"),
    [
        (1, (), "none", None),
        (2, ("-tp", 2), "real", None),
        (1, ("-tp", 2), "stand_ins", 0),
        (2, ("-tp", 2, "--rank", 1), "stand_ins", 1),
        (8, ("-dp", 4, "-ep", "--rank", 3), "stand_ins", 3),
        (8, ("-tp", 2, "--nnodes", 2), "stand_ins", 0),
    ],
)
def test_peers_are_real_only_where_one_engine_fits_this_machine(
    start, monkeypatch, gpus, arguments, peers, lone_rank
):
    monkeypatch.setattr("moemem.api.verify.start.visible_gpus", lambda: gpus)
    model = only_model(start("0.29.0", ON_0_29, "--json", *arguments))
    assert (model["start"]["peers"], start.seen()["lone_rank"]) == (peers, lone_rank)
    assert bool(model["start"]["unmeasured"]) == (peers == "stand_ins")


def test_a_lone_rank_is_compared_without_the_links_that_it_lacks(start):
    model = only_model(start("0.29.0", ON_0_29, "-dp", 4, "-ep", "--json"))
    compared = next(term for term in model["engine"]["terms"] if term["name"] == "available_kv")
    links = compared["predicted"]["bytes"] - model["engine"]["prediction"]["kv_cache"]["bytes"]
    assert links == model["start"]["unmeasured_kv_bytes"] > 0
    assert "NCCL" in start("0.29.0", ON_0_29, "-dp", 4, "-ep").stdout


def test_of_real_pipeline_stages_the_one_with_the_least_room_is_compared(start, monkeypatch):
    monkeypatch.setattr("moemem.api.verify.start.visible_gpus", lambda: 2)
    stages = [worker(rank, available_kv_cache_memory_bytes=9 - rank) for rank in (0, 1)]
    model = only_model(start("0.29.0", STARTED, "-pp", 2, "--json", workers=stages))
    assert (model["rank"], model["engine"]["prediction"]["rank"]) == (1, 1)
    assert model["engine"]["measured"]["kv_cache_bytes"] == 8


@pytest.mark.parametrize(
    ("chosen", "difference"),
    [
        ({"moe_kernel": "MarlinExperts"}, "MoE kernel"),
        ({"max_num_batched_tokens": 2048}, "batch size"),
        ({"max_num_seqs": 256}, "number of sequences"),
    ],
)
def test_what_the_engine_chose_is_a_difference_and_never_an_input(start, chosen, difference):
    blind = only_model(start("0.29.0", ON_0_29, "--json"))["engine"]["prediction"]
    result = start("0.29.0", ON_0_29, "--json", workers=[worker(chosen=chosen)])
    engine = only_model(result)["engine"]
    assert (result.exit_code, engine["differences"]) == (1, [difference])
    assert engine["prediction"] == blind


def test_the_logs_kernel_and_batch_do_not_reach_the_prediction(start):
    facts = (
        "Using MARLIN Fp8 MoE backend\nChunked prefill is enabled with max_num_batched_tokens=99"
    )
    result = start("0.29.0", f"{facts}\n{ON_0_29}", "--json", flags=FLAGS[:3])
    prediction = only_model(result)["engine"]["prediction"]
    assert prediction["layers"][0]["kernel"] == "triton"
    assert prediction["settings"]["max_num_batched_tokens"] == 8192


def test_each_phase_that_was_reached_is_announced(start):
    profiling = worker() | {"phase": 2}
    lines = start("0.29.0", ON_0_22, workers=[profiling]).stderr.splitlines()
    assert [line[:5] for line in lines if line.startswith("[")] == ["[1/5]", "[2/5]", "[3/5]"]


def test_a_record_is_appended_with_exact_counters_and_no_secret(start, tmp_path):
    file, counted = tmp_path / "starts.jsonl", worker(3, model_memory_usage=9_000_000_001)
    arguments = ("-dp", 4, "-ep", "--rank", 3, "--api-key", "sk-12345", "--record", file)
    start("0.29.0", ON_0_29, *arguments, workers=[counted])
    start("0.22.0", ON_0_22, "--record", file)
    lone, failed = map(json.loads, file.read_text().splitlines())
    assert (lone["kind"], lone["peers"], lone["rank"]) == ("rank", "stand_ins", 3)
    assert lone["observed"]["weights"] == lone["counters"]["model_memory_usage"] == 9_000_000_001
    assert lone["flags"] == [*map(str, FLAGS), "-dp", "4", "-ep"]
    assert (failed["kind"], failed["outcome"]) == ("whole", "no_kv_room")
    assert failed["predicted"]["verdict"] == "does_not_fit"
    assert failed["observed"]["kv_cache"] == round(-6.96 * 2**30)


def test_a_record_replays_to_its_own_blind_prediction(start, tmp_path):
    start("0.29.0", ON_0_29, "--record", file := tmp_path / "starts.jsonl")
    row = json.loads(file.read_text())
    given = {key: row[key] for key in ("flags", "gpu", "engine_version", "environment", "rank")}
    again = moemem.fit(row["model"], gpu_memory=row["gpu_bytes"], **given)
    assert again.kv_cache.bytes == row["predicted"]["sizes"]["kv_cache"]["bytes"]


def test_beside_another_process_only_torchs_own_figures_are_recorded(start, tmp_path):
    file, beside = tmp_path / "starts.jsonl", worker(shared_gpu=True, peak_activation_memory=7)
    result = start("0.29.0", ON_0_29, "--record", file, workers=[beside])
    row = json.loads(file.read_text())
    assert (row["kind"], set(row["observed"])) == ("torch", {"weights", "peak_activation"})
    assert "Another process" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--record", "no/such/folder.jsonl"), "Cannot append"),
        (("--record", "config.json"), "name a .jsonl file"),
        (("-tp", 2, "--rank", 2), "use 0 to 1"),
    ],
)
def test_bad_input_is_named_before_anything_starts(start, tmp_path, arguments, message):
    result = start("0.29.0", ON_0_29, *arguments)
    assert (result.exit_code, (tmp_path / "seen").exists()) == (2, False)
    assert message in result.stderr


@pytest.fixture
def vision_folder(tmp_path):
    (folder := tmp_path / "vision").mkdir()
    (folder / "config.json").write_text(json.dumps(load_model("Qwen/Qwen3.5-35B-A3B").config))
    return folder


def test_an_encoder_gets_its_processors_settings_but_no_code(start, vision_folder):
    settings = {"patch_size": 16, "auto_map": {"AutoProcessor": "processing.Own"}}
    (vision_folder / "preprocessor_config.json").write_text(json.dumps(settings))
    (vision_folder / "processing.py").write_text("raise SystemExit")
    start("0.29.0", ON_0_29, model=vision_folder, flags=())
    files = start.seen()["files"]
    assert set(files) == {"config.json", "preprocessor_config.json"}
    assert json.loads(files["preprocessor_config.json"]) == {"patch_size": 16}


def test_an_encoder_without_its_files_can_be_left_out(start, vision_folder):
    result = start("0.29.0", ON_0_29, model=vision_folder, flags=())
    assert (result.exit_code, "--language-model-only" in result.stderr) == (2, True)
    start("0.29.0", ON_0_29, model=vision_folder, flags=("--language-model-only",))
    assert list(start.seen()["files"]) == ["config.json"]


def test_offline_a_bundled_models_encoder_makes_do_with_the_cache(start, monkeypatch, tmp_path):
    cached = {}

    def fetch_file(repo_id, revision, name):
        if name not in cached:
            raise HubUnavailable("Offline mode is on.")
        return cached[name]

    monkeypatch.setattr("moemem.sources.hub.fetch_file", fetch_file)
    result = start("0.29.0", ON_0_29, model="Qwen/Qwen3.5-35B-A3B", flags=())
    assert (result.exit_code, "Offline mode is on." in result.stderr) == (2, True)
    cached["tokenizer.json"] = tmp_path / "tokenizer.json"
    cached["tokenizer.json"].write_text("{}")
    start("0.29.0", ON_0_29, model="Qwen/Qwen3.5-35B-A3B", flags=())
    assert set(start.seen()["files"]) == {"config.json", "tokenizer.json"}


def test_a_draft_gets_a_folder_of_its_own_without_code(start, tmp_path):
    config = {"hidden_size": 2688, "num_attention_heads": 21, "intermediate_size": 1024}
    config |= {"num_hidden_layers": 1}
    (draft := tmp_path / "own-eagle3").mkdir()
    (draft / "config.json").write_text(json.dumps(config | {"auto_map": {"AutoModel": "x.X"}}))
    speculation = {"method": "eagle3", "model": str(draft), "num_speculative_tokens": 2}
    start("0.29.0", ON_0_29, "--speculative-config", json.dumps(speculation))
    seen = start.seen()
    assert seen["draft"].endswith("own-eagle3")
    assert json.loads(seen["draft_files"]["config.json"]) == config


@pytest.mark.gpu
@pytest.mark.skipif(not is_installed("vllm"), reason="needs vLLM")
def test_a_real_lone_replica_sees_every_replicas_tokens():
    def workspace(*layout):
        flags = ["--enforce-eager", "--hf-overrides", '{"num_hidden_layers": 2}', *layout]
        flags += ["--moe-backend", "triton", "--gpu-memory-utilization", "0.5"]
        [model] = moemem.verify("Qwen/Qwen3-30B-A3B", gpu=True, engine=True, flags=flags).models
        return model.start.counters["workspace_after_profile"]

    assert workspace("-dp", "4", "-ep") == 4 * workspace()

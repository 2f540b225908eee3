"""SGLang's flags by release, and its commands, images and manifests."""

import json
import shlex
from dataclasses import fields

import pytest

import moemem
from moemem.data import bundled_toml
from moemem.engines.sglang.flags.catalog import flag_spans, role_of, spans, variables
from moemem.engines.sglang.flags.options import ServerArgs
from moemem.engines.sglang.releases import Quirk, releases_serving
from tests.support import run

QWEN = "Qwen/Qwen3-30B-A3B"
V3 = "deepseek-ai/DeepSeek-V3"


def fit(flags="", model=QWEN, gpu="H100", **more):
    return moemem.fit(model, engine="sglang", gpu=gpu, flags=flags, **more)


@pytest.mark.parametrize(
    ("command", "version"),
    [
        (f"sglang serve {QWEN} --tp 2", "1.0.1"),
        (f"sglang serve --model {QWEN} --tensor-parallel-size=2 --model-type llm", "1.0.1"),
        (
            f"python3 -m sglang.launch_server --model-path {QWEN} \\\n --tp-size 2 --port $P",
            "1.0.1",
        ),
        (f"pip install sglang==0.5.20 && sglang serve {QWEN} --tp 2", "0.5.20"),
        (f"python -m dynamo.sglang --model-path {QWEN} --tp 2 --dyn-tool-call-parser x", "1.0.1"),
        (f"# not vllm serve any more\nsglang serve {QWEN} --tp 2", "1.0.1"),
        (
            "docker run --gpus all --shm-size 32g --ipc=host lmsysorg/sglang:v0.5.18-cu130 "
            f"python3 -m sglang.launch_server --model-path {QWEN} --tp 2 --host 0.0.0.0",
            "0.5.18",
        ),
    ],
)
def test_a_pasted_command_is_recognised(command, version):
    answer = json.loads(run("fit", "--json", "--gpu", "H100", "--", command).stdout)
    assert (answer["engine"], answer["engine_version"]) == ("sglang", version)
    assert (answer["verdict"], answer["layout"], answer["model"]) == ("fits", "TP2", QWEN)
    assert moemem.estimate(command).engine == "sglang"


def test_a_command_needs_no_dashes_and_takes_a_config_file(tmp_path):
    config = tmp_path / "server.yaml"
    config.write_text(f"model-path: {QWEN}\ntp-size: 4\ndisable-radix-cache: false\n")
    result = run("estimate", "--json", "sglang", "serve", "--config", config, "--ep", 2)
    assert json.loads(result.stdout)["layout"] == "TP4 EP2"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"{QWEN} --mem-fraction-static 0.8", "add --engine sglang"),
        (
            f"{QWEN} --engine sglang --max-model-len 8192",
            "not a flag of this command or of `sglang",
        ),
        (f"{QWEN} --engine sglang --tp_size 2", "Did you mean --tp-size"),
        (f"{QWEN} --engine sglang --context-length 32K", "32Ki"),
        (f"{QWEN} --engine sglang --kv-cache-dtype fp8", "fp8_e4m3"),
        (f"{QWEN} --engine sglang --mem-fraction-static 85", "a fraction above 0"),
        (f"{QWEN} --engine sglang --cuda-graph-config '{{\"decode\": 8}}'", "holds objects"),
        (f"{QWEN} --engine sglang --engine-version 0.5.9", "too old"),
        (f"{QWEN} --engine sglang --engine-version 0.29.0", "Is it a version of vLLM?"),
        (f"{QWEN} --engine sglang --quantization nvfp4_online", "cannot size"),
        ("ai21labs/Jamba-v0.1 --engine sglang", "no code of its own"),
        (f"--engine vllm -- sglang serve {QWEN}", "the command is SGLang's"),
        (f"-- python -m sglang.launch_server {QWEN}", "takes its model in --model-path"),
        (f"-- CUDA_VISIBLE_DEVICES=0 sglang serve {QWEN} --tp 2", "needs 2 GPUs"),
        (f"-- docker run lmsysorg/sglang:v0.5.20-rocm700 sglang serve {QWEN}", "ROCm"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    result = run("fit", "--gpu", "H100", *shlex.split(arguments))
    assert result.exit_code == 2
    assert message in " ".join(result.stderr.split())


@pytest.mark.parametrize(
    ("flags", "last_with", "advice"),
    [
        ("--tp 2 --dp 2 --enable-dp-attention", "0.5.23", "--attn-dp-size N"),
        ("--disable-cuda-graph", "0.5.23", "--disable-decode-cuda-graph"),
        ("--cuda-graph-max-bs 8", "0.5.19", "--cuda-graph-max-bs-decode"),
        ("--moe-runner-backend triton_kernel", "0.5.23", "removed in 1.0.1"),
    ],
)
def test_a_removed_flag_is_refused_and_its_release_offered(flags, last_with, advice):
    result = fit(flags)
    assert result.verdict == "refused"
    assert advice in result.refused
    assert ("--engine-version", last_with) in [remedy.flags for remedy in result.remedies]


def test_both_spellings_of_attention_dp_give_the_same():
    old = fit("--tp 8 --dp 4 --enable-dp-attention", V3, "H200", engine_version="0.5.23")
    new = fit("--tp 8 --attn-dp-size 4", V3, "H200", engine_version="0.5.23")
    assert old == new
    assert (new.layout, new.replicas, new.parallelism.tp) == ("TP8 attention-DP4", 4, 2)


def test_whole_replicas_add_gpus_and_share_nothing():
    one, two = fit("--tp 2"), fit("--tp 2 --dp 2")
    assert (two.layout, two.weights, two.kv_cache) == ("TP2 DP2", one.weights, one.kv_cache)
    assert two.capacity[0].requests == pytest.approx(2 * one.capacity[0].requests, abs=0.02)


@pytest.mark.parametrize(
    "flags",
    [
        "--tp 3",
        "--tp 4 --ep 3",
        "--tp 4 --attn-dp-size 3",
        "--tp 2 --attn-dp-size 2 --dp 2",
        "--tp 4 --nnodes 3",
        "--tp 4 --moe-dense-tp-size 2",
        "--tp 4 --ep 4 --ep-num-redundant-experts 2",
        "--pp-size 2 --speculative-algorithm NGRAM",
    ],
)
def test_a_layout_that_sglang_rejects(flags):
    assert fit(flags).failures[0].cause == "layout"


def test_a_remedy_drops_the_flags_that_it_undoes():
    result = fit("--tp 4 --ep 4 --attn-dp-size 4", model=V3, gpu="H200")
    assert result.remedies[0].command == f"sglang serve --model-path {V3} --tp-size 8"


def test_the_nearest_layouts_are_in_the_release_s_own_flags():
    result = moemem.estimate(QWEN, flags="--tp 3", engine="sglang", engine_version="0.5.17")
    for flags in result.nearest_layouts:
        again = moemem.estimate(QWEN, flags=flags, engine="sglang", engine_version="0.5.17")
        assert again.weights
    assert result.nearest_layouts


def test_a_longer_context_needs_the_variable():
    assert "SGLANG_ALLOW_OVERWRITE" in fit("--context-length 64k").refused
    allowed = fit(
        "--context-length 64k", environment={"SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN": 1}
    )
    assert (allowed.verdict, allowed.settings.max_model_len) == ("fits", 64_000)


def test_what_has_no_rule_is_named_and_bounded():
    assert fit("--log-level debug --cpu-offload-gb 0 --dcp-size 1").unsized == ()
    assert fit("--enable-torch-compile").unsized == ("--enable-torch-compile",)
    assert fit("--enable-unified-memory").verdict == "tight"
    assert fit(environment={"SGLANG_ENABLE_POST_CAPTURE_KV_SIZING": 1}).verdict == "tight"


def test_a_written_command_keeps_no_key():
    result = fit("--mem-fraction-static 0.5 --api-key hunter2 --admin-api-key=hunter3")
    assert result.remedies
    assert "hunter" not in result.model_dump_json()


def test_check_reads_each_engine_s_own_manifests(tmp_path):
    (tmp_path / "compose.yaml").write_text("""
services:
  sglang:
    image: lmsysorg/sglang:v0.5.17
    entrypoint: python3 -m sglang.launch_server
    command: --model-path Qwen/Qwen3.5-35B-A3B --host 0.0.0.0
""")
    (tmp_path / "pod.yaml").write_text(f"""
kind: Pod
metadata: {{name: pod}}
spec:
  containers:
    - name: server
      image: lmsysorg/sglang:v0.5.23
      command: [sglang, serve]
      args: [{QWEN}, --tp, "2", --disable-cuda-graph]
      resources: {{limits: {{nvidia.com/gpu: 2}}}}
""")
    (tmp_path / "deployments.yaml").write_text(f"""
deployments:
  - {{name: listed, engine: sglang, model: {QWEN}, flags: {{tp-size: 2}}}}
  - {{name: other, command: vllm serve {QWEN}}}
""")
    result = moemem.check(tmp_path, gpu="H100")
    found = [
        (each.fit.engine, each.fit.engine_version[:4], each.verdict) for each in result.deployments
    ]
    assert found[:2] == [("sglang", "0.5.", "does_not_fit"), ("sglang", "1.0.", "fits")]
    assert [(engine, verdict) for engine, _, verdict in found[2:]] == [
        ("vllm", "fits"),
        ("sglang", "fits"),
    ]

    upgraded = moemem.check(tmp_path, gpu="H100", engine="sglang", engine_version="1.0.1")
    *_, other, pod = upgraded.deployments
    assert (other.verdict, pod.before.verdict, pod.verdict) == ("fits", "fits", "refused")


def test_the_data_agree_with_the_code():
    read = {"model-path", "config", "cuda-graph-config"}
    for each in (each for each in fields(ServerArgs) if each.metadata):
        read |= {each.name.replace("_", "-"), *each.metadata["other_names"]}
    assert read == {name for name in flag_spans() if role_of(name) == "sized"}
    assert set(variables()) == set(spans("variables", "names"))
    quirks = bundled_toml("sglang/architectures")
    assert set(quirks) == set(Quirk)
    rows = [*bundled_toml("sglang/modules")["module"], *bundled_toml("sglang/runners")["default"]]
    named = [names for by_span in quirks.values() for names in by_span.values()]
    named += [row.get("architectures", "") for row in rows]
    unknown = {name for name in " ".join(named).split() if not releases_serving(name)}
    assert unknown == set(quirks["renamed"][".."].split())


def test_marlin_is_offered_where_the_default_runner_needs_blackwell():
    result = fit("--tp 4", "nvidia/DeepSeek-V4-Flash-NVFP4", "H200")
    assert result.verdict == "refused"
    assert ("--moe-runner-backend", "marlin") in [remedy.flags for remedy in result.remedies]


def test_hoppers_mxfp4_runner_takes_only_whole_tiles():
    model = "deepseek-ai/DeepSeek-V4.1-Flash"
    result = moemem.estimate(model, flags="--tp 4", engine="sglang", gpu="H200")
    assert "576, is not a multiple of 128" in result.refused

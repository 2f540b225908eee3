"""Each pair lies on the two sides of a check in that release's source."""

import pytest

import moemem
from tests.support import fit_of

OSS = "openai/gpt-oss-20b"
SMALL = "ibm-granite/granite-3.1-1b-a400m-instruct"
LATENT = "deepseek-ai/DeepSeek-V2-Lite"
SPARSE = "deepseek-ai/DeepSeek-V3.2"
HYBRID = "Qwen/Qwen3-Next-80B-A3B-Instruct"
MIXTRAL = "mistralai/Mixtral-8x7B-v0.1"
AUTO_ROUND = (
    ' --hf-overrides {{"quantization_config":'
    '{{"quant_method":"auto-round","bits":4,"group_size":128}}}}'
)
YARN = (
    '{"rope_parameters":{"rope_type":"yarn","factor":4,"original_max_position_embeddings":32768}}'
)


def refusal(line):
    model, gpu, version, *flags = line.split()
    flags = ["--max-model-len", "4096", *flags]
    return moemem.fit(model, gpu=gpu, engine_version=version, flags=flags).refused


@pytest.mark.parametrize(
    ("line", "refused", "taken", "cause"),
    [
        (OSS + " {} 0.35", "T4", "A10", "capability 8.0"),
        (OSS + " H100 0.35 --dtype {}", "float16", "bfloat16", "bfloat16"),
        (SMALL + " T4 {} -q fp8", "0.13", "0.14", "capability 8.0"),
        (SMALL + " T4 {} --kv-cache-dtype fp8", "0.24", "0.23", "FP8 KV"),
        (SMALL + " H100 {} --block-size 8", "0.21", "0.20", "multiple of 16"),
        (SMALL + " H100 0.35 --block-size {}", "40", "48", "multiple of 16"),
        ("{} H100 0.35 --attention-backend FLASHMLA", SMALL, LATENT, "latent attention"),
        (SMALL + " H100 0.35 --kv-cache-dtype {}", "fp8_ds_mla", "fp8", "latent attention"),
        (SMALL + " H100 0.35 --attention-backend {}", "ROCM_ATTN", "TRITON_ATTN", "NVIDIA"),
        (SMALL + " H100 0.35 -dp 4 --data-parallel-size-local {}", "8", "4", "exceeds"),
        (SPARSE + " RTX-PRO-6000 {} -tp 8 -pp 2", "0.15", "0.35", "no sparse-attention kernel"),
        (SPARSE + " H200 {} -tp 8 -dcp 8", "0.24", "0.25", "decode context parallelism"),
        (HYBRID + " H200 {} -tp 4 -dcp 2", "0.25", "0.26", "recurrent layers"),
        (HYBRID + " H200 0.19 -tp 4 -dcp 2 {}", "--enable-prefix-caching", "", "prefix caching"),
        (
            "deepseek-ai/DeepSeek-V4-Flash H200 0.35 -tp 4 --kv-cache-dtype fp8 -dcp {}",
            "2",
            "1",
            "sliding windows",
        ),
        (
            "deepseek-ai/DeepSeek-V4-Flash {} 0.25 -tp 4 --kv-cache-dtype fp8",
            "A100-80GB",
            "H200",
            "sparse-attention",
        ),
        (LATENT + " B200 0.35 --kv-cache-dtype {}", "nvfp4", "fp8", "no nvfp4 cache"),
        (SMALL + " H100 0.29 -tp 4 --nnodes {}", "3", "2", "does not divide"),
        (MIXTRAL + " H100 0.35 -dp {} -ep", "16", "8", "ranks with none"),
        (MIXTRAL + " H100 {}" + AUTO_ROUND, "0.14", "0.15", "--allow-deprecated-quantization"),
        (MIXTRAL + " H100 0.14 {}" + AUTO_ROUND, "", "--allow-deprecated-quantization", "only"),
        (
            SMALL + " H100 0.29 -dp 2 -ep --enable-dbo --all2all-backend {}",
            "allgather_reducescatter",
            "deepep_low_latency",
            "--enable-dbo needs",
        ),
        (
            SMALL + " B200 0.35 -dp {} -ep --all2all-backend flashinfer_nvlink_one_sided",
            "16",
            "8",
            "within one host",
        ),
        (SMALL + " H100 0.35 -tp 2 --enable-lora --fully-sharded-loras {}", "-ep", "", "sharded"),
        (
            "{} H200 0.29 -sc.method mtp -sc.num_speculative_tokens 1",
            SMALL,
            "Qwen/Qwen3.5-35B-A3B",
            "no multi-token-prediction layers",
        ),
        (
            "nvidia/Qwen3-235B-A22B-NVFP4 B200 0.29 -tp 2 --moe-backend cutlass {}",
            "-ep",
            "",
            "cutlass",
        ),
        (
            "Qwen/Qwen3.5-35B-A3B H200 0.35 --kv-transfer-config.kv_connector {}",
            "LMCacheConnectorV1",
            "NixlConnector",
            "hybrid KV cache manager",
        ),
        (
            SMALL + " H100 0.35 --enable-extensible-kv-cache {}",
            "--kv-cache-memory-bytes 1G",
            "",
            "fixed size",
        ),
        (
            "Qwen/Qwen3-30B-A3B H200 {} --max-model-len 128K --hf-overrides "
            + YARN.replace("{", "{{").replace("}", "}}"),
            "0.30",
            "0.29",
            "max_position_embeddings",
        ),
    ],
)
def test_what_no_kernel_runs_is_refused(line, refused, taken, cause):
    assert cause in refusal(line.format(refused))
    assert refusal(line.format(taken)) is None


@pytest.mark.parametrize(
    ("variable", "flags", "refused", "taken"),
    [
        ("VLLM_USE_V2_MODEL_RUNNER=0", "", "0.34", "0.33"),
        (
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
            "--kv-offloading-size 8",
            "0.35",
            "0.15",
        ),
    ],
)
def test_a_variable_that_a_release_rejects_is_named(variable, flags, refused, taken):
    name, value = variable.split("=")
    results = [
        fit_of(f"{SMALL} H100 {v} {flags}", environment={name: value}) for v in (refused, taken)
    ]
    assert name in results[0].refused
    assert results[1].refused is None


def test_plan_offers_no_card_that_cannot_run_the_weights():
    assert {plan.gpu for plan in moemem.plan(OSS, gpu=["T4", "L40S"]).plans} == {"L40S"}


def test_a_modelopt_checkpoint_overrides_the_quantization_flag():
    line = "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-NVFP4 DGX-Spark 0.22 --gpu-memory-utilization 0.7"
    assert fit_of(f"{line} --quantization fp4") == fit_of(line)

"""Sizes that no recorded start reaches, against the figures in vLLM's source."""

import pytest

from moemem.units import MIB
from tests.support import fit_of, term_bytes


@pytest.mark.parametrize(
    ("length", "sequences", "tokens"),
    [(4096, 8, 32768), (1024, 64, 16384), (32768, 8, 65536)],
)
def test_mlas_chunk_of_context(length, sequences, tokens):
    # What `determine_chunked_prefill_workspace_size` gives with blocks of 64 tokens.
    flags = f"--max-model-len {length} --max-num-seqs {sequences}"
    result = fit_of(f"deepseek-ai/DeepSeek-V2-Lite H100 0.35.0 {flags}")
    latent_bytes = (512 + 64) * 2
    assert term_bytes(result, "attention_workspace") == pytest.approx(
        tokens * latent_bytes, abs=MIB
    )


@pytest.mark.parametrize(
    ("variable", "default", "line"),
    [
        ("VLLM_FLASHINFER_WORKSPACE_BUFFER_SIZE", 394 * MIB, "Qwen/Qwen3-30B-A3B B200 0.35.0"),
        (
            "VLLM_MAX_TOKENS_PER_EXPERT_FP4_MOE",
            163840,
            "nvidia/Qwen3-235B-A22B-NVFP4 B200 0.35.0 --moe-backend cutlass",
        ),
        (
            "VLLM_SPARSE_INDEXER_MAX_DECODE_LOGITS_MB",
            2048,
            "deepseek-ai/DeepSeek-V3.2 B200 0.35.0 -tp 8 --max-num-seqs 8192 --enforce-eager",
        ),
    ],
)
def test_a_variable_left_out_has_the_default_of_envs_py(variable, default, line):
    def terms(**environment):
        return fit_of(line, environment=environment).terms

    assert terms() == terms(**{variable: default}) != terms(**{variable: 3 * default})


def test_deep_gemm_gives_each_expert_room_for_a_tile():
    # `compute_aligned_M` gives 20,352 rows for 512 tokens, 8 routes each and 128 experts. A row has
    # 2,048 FP8 inputs and as many 16-bit outputs.
    flags = "--moe-backend deep_gemm --max-num-batched-tokens 512 --max-num-seqs 8"
    result = fit_of(f"Qwen/Qwen3-30B-A3B-FP8 H100 0.35.0 {flags}")
    assert term_bytes(result, "moe_workspace") == 20352 * 2048 * 3


def test_the_range_spans_both_samplers_unless_one_is_asked_for():
    # Recorded on an H200 with and without FlashInfer, in MiB.
    def peak(**environment):
        line = "Qwen/Qwen3-30B-A3B-FP8 H200 0.35.0 --enforce-eager"
        size = fit_of(line, environment=environment).logged["peak_activation"]
        return pytest.approx((size.low_bytes / MIB, size.bytes / MIB), abs=16)

    assert peak() == (934, 2116)
    assert peak(VLLM_USE_FLASHINFER_SAMPLER=1) == (2116, 2116)
    assert peak(VLLM_USE_FLASHINFER_SAMPLER=0) == (934, 934)


@pytest.mark.parametrize(("release", "is_refused"), [("0.12.0", True), ("0.13.0", False)])
def test_latent_experts_need_a_release_that_reads_their_size(release, is_refused):
    result = fit_of(f"nvidia/NVIDIA-Nemotron-3-Ultra-550B-A55B-BF16 H200 {release} -tp 8")
    assert ("latent experts" in (result.refused or "")) == is_refused


@pytest.mark.parametrize(
    ("line", "mib"),
    [
        ("zai-org/GLM-5.3-Flash H100 0.31.0 -tp 8 -ep --language-model-only", 748 + 68),
        ("nvidia/GLM-5.2-NVFP4 B200 0.26.0 -tp 4 -ep", 394 + 128 + 64),
        ("nvidia/Kimi-K2.5-NVFP4 B200 0.21.0 -tp 4", 128 + 128),
        ("Qwen/Qwen3-VL-30B-A3B-Instruct H100 0.35.0", 96),
    ],
)
def test_what_a_constructor_allocates_beside_its_parameters(line, mib):
    # The tensors that stay alive once vLLM has constructed the model on the meta device.
    result = fit_of(f"{line} --max-num-batched-tokens 8192")
    assert term_bytes(result, "model_buffers") == pytest.approx(mib * MIB, rel=0.01)

"""What the tables of vLLM's tensors cannot show of a family."""

import pytest

import moemem
from moemem.model.families.table import ARCHITECTURE_OF_TYPE, FAMILIES
from scripts.vllm_release.tables import FOLDER
from tests.support import fit_of

FLASH_NEXT = "Qwen/Qwen3.8-Flash-Next"
ERNIE = FOLDER / "models" / "ERNIE-4.5.json"


def test_every_nested_type_has_a_family():
    assert set(ARCHITECTURE_OF_TYPE.values()) <= FAMILIES.keys()


@pytest.mark.parametrize(
    ("model", "parameters"),
    [  # as the Hub counts them
        ("inclusionAI/Ling-2.5-1T", 1_012_231_160_320),
        ("sarvamai/sarvam-30b", 32_152_650_368),
        ("sarvamai/sarvam-105b", 106_031_767_424),
    ],
)
def test_one_gpu_holds_the_checkpoints_parameters(model, parameters):
    weights = moemem.estimate(model, flags="--trust-remote-code").weights
    assert weights.parameter_bytes == pytest.approx(2 * parameters, rel=1e-3)


def test_a_config_that_vllm_misreads_is_not_said_to_fit():
    line = "inclusionAI/Ling-3.0-flash H200 0.35.0 -tp 4"
    assert "Add --trust-remote-code" in fit_of(line).refused
    assert fit_of(f"{line} --trust-remote-code").verdict == "fits"


@pytest.mark.parametrize(("version", "on_host"), [("0.29.0", False), ("0.35.0", True)])
def test_ngram_tables_leave_the_gpu_where_the_release_keeps_them_on_the_host(version, on_host):
    result = moemem.estimate(FLASH_NEXT, flags="-tp 4", engine_version=version)
    weights = result.weights
    assert weights.components["ngram_tables"] == pytest.approx(320_001_536 * 160 * 2 / 4, rel=1e-4)
    on_gpu = weights.parameter_bytes - on_host * weights.components["ngram_tables"]
    assert weights.resident_bytes == pytest.approx(on_gpu, rel=0.01)
    assert any("host memory" in warning for warning in result.warnings) == on_host


def test_so_they_decide_whether_it_fits():
    verdicts = [fit_of(f"{FLASH_NEXT} H100 {each} -tp 4").verdict for each in ("0.29.0", "0.35.0")]
    assert verdicts[0] == "does_not_fit" != verdicts[1]


@pytest.mark.parametrize(("tied", "is_refused"), [("true", True), ("false", False)])
def test_only_a_tied_head_keeps_ernie_out_of_a_pipeline(tied, is_refused):
    flags = ["-pp", "2", "--hf-overrides", f'{{"tie_word_embeddings": {tied}}}']
    result = moemem.estimate(ERNIE, flags=flags, engine_version="0.29.0")
    assert bool(result.refused) == is_refused


def test_a_diffusion_model_is_weighed_but_not_fitted():
    model = FOLDER / "models" / "DiffusionGemma.json"
    assert moemem.estimate(model).weights
    with pytest.raises(moemem.UnsupportedError, match="decodes by diffusion"):
        moemem.fit(model, gpu="H100")


@pytest.mark.parametrize(
    "model",
    [
        "inclusionAI/Ling-2.5-1T",
        "thinkingmachines/Inkling",
        "Intel/gemma-4-26B-A4B-it-int4-AutoRound",
    ],
)
def test_sglang_declines_what_only_vllm_has_rules_for(model):
    with pytest.raises(moemem.UnsupportedError, match="cannot say how SGLang builds this model's"):
        moemem.estimate(model, engine="sglang")


def test_an_input_with_no_rule_is_weighed_but_fitted_only_when_turned_off():
    model = FOLDER / "models" / "Nemotron-3-Nano-Omni.json"
    with pytest.raises(moemem.UnsupportedError, match="video or audio") as declined:
        moemem.fit(model, gpu="H200", flags="--limit-mm-per-prompt.video 0")
    advice = str(declined.value).rpartition(" with ")[2].removesuffix(".")
    fit = moemem.fit(model, gpu="H200", flags=advice)
    assert fit.weights.components["vision"] == moemem.estimate(model).weights.components["vision"]


def test_dots3_has_a_dense_draft_layer_that_its_config_does_not_name():
    model, draft = (
        FOLDER / "models" / "Dots3Note.json",
        "-sc.method mtp -sc.num_speculative_tokens 1",
    )
    plain, drafting = (moemem.estimate(model, flags=flags).weights for flags in ("", draft))
    assert drafting.expert_bytes == plain.expert_bytes
    assert drafting.resident_bytes - plain.resident_bytes > 152_064 * 5120 * 2  # its own embedding


def test_ernie_vls_experts_run_to_the_last_layer_where_no_end_is_given():
    model = "baidu/ERNIE-4.5-VL-28B-A3B-Base-PT"
    unsaid = moemem.estimate(model, flags=["--hf-overrides", '{"moe_layer_end_index": null}'])
    assert unsaid.weights == moemem.estimate(model).weights

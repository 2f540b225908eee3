"""Files that would otherwise be read as another model than was meant."""

import json

import pytest

import moemem
from tests.support import run

INT8_INPUTS = {
    "weights": {"type": "int", "num_bits": 4, "group_size": 128},
    "input_activations": {"type": "int", "num_bits": 8, "dynamic": True},
}
W4A8_INT8 = {"quant_method": "compressed-tensors", "config_groups": {"0": INT8_INPUTS}}


@pytest.fixture
def spec():
    return json.loads(run("spec", "Qwen/Qwen3-30B-A3B").stdout)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.json"


def estimate(spec, file):
    file.write_text(json.dumps(spec))
    return moemem.estimate(file)


def test_a_misspelt_field_of_a_spec_is_named(spec, file):
    assert not estimate(spec, file).warnings
    spec["dimensions"]["head_size"] = spec["dimensions"].pop("head_dim")
    (warning,) = estimate(spec, file).warnings
    assert "'head_size'. Did you mean head_dim" in warning


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"quantization": {"bits": 4, "group_size": 64}}, "MLX"),
        ({"quantization": {"bits": 4}, "quantization_config": {"bits": 4}}, "MLX"),
        ({"quantization_config": W4A8_INT8}, "a format for CPUs"),
        ({"num_key_value_heads": 5}, "a divisor of the 32"),
        ({"num_key_value_heads": 64}, "a divisor of the 32"),
    ],
)
def test_a_config_that_vllm_cannot_serve_is_not_sized(spec, file, fields, cause):
    spec["dimensions"] |= fields
    with pytest.raises(moemem.MoememError, match=cause):
        estimate(spec, file)


def test_a_page_never_overwrites_the_model(spec, file):
    file.write_text(json.dumps(spec))
    assert run("fit", file, "--gpu", "H100", "--html", file).exit_code == 2
    assert json.loads(file.read_text()) == spec

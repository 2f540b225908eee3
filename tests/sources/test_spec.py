"""Spec files. Users store them, so format 1 must open in every later release."""

import csv
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import moemem
from moemem.model.config import Config
from moemem.sources.bundled import bundled_specs
from moemem.sources.spec import config_from_spec
from moemem.sources.spec_writer import write_spec
from tests.support import SHARED, needs_shared, run

# Mixtral-8x7B's dimensions, in FP8 but for the first two layers' experts.
FORMAT_1 = {
    "moemem_spec": 1,
    "id": "acme/unpublished",
    "architecture": "MixtralForCausalLM",
    "dimensions": {
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
        "vocab_size": 32000,
        "layer_types": [{"repeat": 32, "of": ["full_attention"]}],
    },
    "quantization": {
        "quant_method": "fp8",
        "ignored_layers": ["model.layers.{0..1}.block_sparse_moe.experts"],
    },
}


def written(folder, spec):
    (folder / "spec.json").write_text(json.dumps(spec))
    return folder / "spec.json"


def test_format_1_opens(tmp_path):
    layers = moemem.estimate(written(tmp_path, FORMAT_1)).layers
    assert [layer.format for layer in layers] == ["bfloat16"] * 2 + ["FP8 per-tensor"] * 30
    assert layers[2].tensors[0].shape == (8, 28672, 4096)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"moemem_spec": 2}, "Upgrade moemem"),
        ({"dimension": {}}, "no key of a spec"),
        ({"dimensions": None}, "num_attention_heads is missing"),
        (
            {"dimensions": {"a": [{"repeat": 10**6, "of": [{"repeat": 10**6, "of": [1]}]}]}},
            "unfolds",
        ),
        ({"quantization": {"ignore": ["model.layers.{0..999999999}.mlp"]}}, "unfolds"),
    ],
)
def test_a_bad_spec_exits_2(tmp_path, change, cause):
    result = run("estimate", written(tmp_path, FORMAT_1 | change))
    assert result.exit_code == 2
    assert cause in result.stderr


names = st.builds("model.layers.{}.{}".format, st.integers(0, 12), st.sampled_from(["a", "b*"]))


@given(st.lists(st.sampled_from([0, 1, True, "a", None]), max_size=40), st.sets(names))
def test_folding_loses_nothing(kinds, ignored):
    config = {"kinds": kinds, "quantization_config": {"ignore": sorted(ignored)}}
    back = config_from_spec(Config(json.loads(write_spec(config, "A", "a/b")), "spec"))
    assert repr(back["kinds"]) == repr(kinds)
    assert sorted(back["quantization_config"]["ignore"]) == sorted(ignored)


def published():
    if not SHARED.is_dir():
        return []
    with (SHARED / "configs" / "INDEX.tsv").open() as index:
        rows = list(csv.DictReader(index, delimiter="\t"))
    return [row["model_id"] for row in rows if row["trust"] != "edited"]


@needs_shared
@pytest.mark.parametrize("model", published())
def test_a_bundled_spec_is_what_the_command_writes_and_loses_no_byte(tmp_path, model):
    for file in (SHARED / "configs" / model.replace("/", "--")).iterdir():
        data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        (tmp_path / file.name.removesuffix(".gz")).write_bytes(data)
    assert run("spec", tmp_path, "--id", model).stdout == bundled_specs()[model].read_text()
    request = {"gpu": "B200", "engine_version": "0.34.0"}
    assert moemem.estimate(model, **request).weights == moemem.estimate(tmp_path, **request).weights


def test_models_and_gpus_list_what_is_known():
    listed = json.loads(run("models", "mixtral-8x7b", "--json").stdout)["models"]
    assert [(model["layers"], model["experts"]) for model in listed] == [(32, 8)]
    assert "H100" in run("gpus").stdout

"""Configs and names as people have them, and as they should not be."""

import codecs
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import moemem
from moemem import files
from moemem.sources.bundled import bundled_specs
from moemem.sources.load import load_model
from tests.support import run

MODEL = "Qwen/Qwen3-30B-A3B-FP8"
CONFIG = load_model(MODEL).config
TEXT = json.dumps(CONFIG, indent=2)
QWEN_30B_FP8_W13 = 19_327_352_832  # measured in vLLM on an H100
JUNK = [None, 0, 1, 3, -1, 1e-9, 10**30, float("nan"), "", "x", [], [0], [[]], {}, {"a": 1}, True]


def changed(**fields):
    return json.dumps(CONFIG | fields).encode()


def saved(folder, data, name="config.json"):
    (folder / name).write_bytes(data)
    return folder / name


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-le"),
        TEXT.encode("utf-16-be"),
        changed(time_step_limit=[0, float("inf")]),
        changed(**{k: str(v) for k, v in CONFIG.items() if isinstance(v, int | float)}),
        changed(hidden_size=2048.0),
    ],
    ids=["BOM", "CRLF", "UTF-16", "UTF-16LE", "UTF-16BE", "Infinity", "strings", "float"],
)
def test_a_config_as_people_save_it(tmp_path, data):
    weights = moemem.estimate(saved(tmp_path, data)).weights
    assert weights.w13_bytes == QWEN_30B_FP8_W13
    assert weights == moemem.estimate(MODEL).weights


@pytest.mark.parametrize(
    "name",
    [
        MODEL.lower(),
        f" {MODEL}/ ",
        f"https://huggingface.co/{MODEL}",
        f"huggingface.co/{MODEL}/tree/main",
        f"https://hf.co/{MODEL}/blob/main/config.json?download=true",
        f"hf://{MODEL}",
        f"https://www.huggingface.co/{MODEL}.git",
        f"https://huggingface.co/{MODEL}/discussions/3",
        "/models/hub/models--Qwen--Qwen3-30B-A3B-FP8/snapshots/0123abcd/",
    ],
)
def test_an_id_as_people_write_it(name):
    result = moemem.estimate(name)
    assert (result.model, result.source) == (MODEL, "bundled spec")


def test_a_cache_folder_is_followed_to_its_snapshot(tmp_path):
    snapshot = tmp_path / "snapshots" / "0123abcd"
    snapshot.mkdir(parents=True)
    saved(snapshot, TEXT.encode())
    (tmp_path / "refs").mkdir()
    (tmp_path / "refs" / "main").write_text("0123abcd")
    assert moemem.estimate(tmp_path).weights.w13_bytes == QWEN_30B_FP8_W13


def test_hf_quant_config_is_read_beside_the_config(tmp_path):
    config = load_model("nvidia/Qwen3-235B-A22B-NVFP4").config
    sidecar = config.pop("quantization_config")
    saved(tmp_path, json.dumps(config).encode())
    saved(tmp_path, json.dumps(sidecar).encode(), "hf_quant_config.json")
    result = moemem.estimate(tmp_path)
    assert (result.layers[0].format, result.warnings) == ("NVFP4", ())

    del sidecar["producer"]  # vLLM 0.29.0 then builds the model in BF16
    saved(tmp_path, json.dumps(sidecar).encode(), "hf_quant_config.json")
    result = moemem.estimate(tmp_path)
    assert "producer" in result.warnings[0]
    assert result.weights == moemem.estimate("Qwen/Qwen3-235B-A22B").weights

    sidecar["quantization"]["modelopt_quant_config"] = {}  # which vLLM reads from 0.26
    saved(tmp_path, json.dumps(sidecar).encode(), "hf_quant_config.json")
    assert moemem.estimate(tmp_path, engine_version="0.26.0").layers[0].format == "NVFP4"
    earlier = moemem.estimate(tmp_path, engine_version="0.25.1")
    assert earlier.weights.parameter_bytes == result.weights.parameter_bytes
    assert "builds the model in 16 bits" in earlier.warnings[0]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (TEXT[:300].encode(), "cut short"),
        (b"", "empty"),
        (b"<!DOCTYPE html><html>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "Git LFS pointer"),
        (b'{"a": 1,, "b": 2}', "line 1, column 9"),
        (b"[1]", "one JSON object"),
        (b"\xff\xff\xfe", "not UTF-8"),
        (b'{"a":' * 100 + b"1" + b"}" * 100, "nested more than 64"),
        (b"[" * 100_000, "nested more than 64"),
        (b'{"a": ' + b"9" * 5000 + b"}", "too many digits"),
        (changed(architectures=None), "architectures is missing"),
        (changed(hidden_size=0), "hidden_size is 0"),
        (changed(num_experts=-8), "num_experts is -8"),
        (changed(moe_intermediate_size=None), "moe_intermediate_size is missing"),
        (changed(hidden_size=2048.5), "hidden_size is 2048.5"),
        (changed(hidden_size=True), "hidden_size is True"),
        (changed(hidden_size="2,048"), "hidden_size is '2,048'"),
        (changed(num_experts_per_tok=129), "from 1 to 128"),
        (changed(num_hidden_layers=10**9), "from 1 to 4,096"),
        (changed(num_experts=10**9), "from 1 to 65,536"),
        (changed(quantization_config={"quant_method": "bitsandbytes"}), "bitsandbytes"),
        (
            changed(quantization_config={"quant_method": "fp8", "weight_block_size": [0]}),
            "[128, 128]",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_exits_2_naming_the_file_and_the_cause(tmp_path, data, cause):
    result = run("estimate", path := saved(tmp_path, data), "--json")
    assert (result.exit_code, list(json.loads(result.stdout))) == (2, ["schema_version", "error"])
    assert str(path) in result.stderr
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1


def test_a_file_over_the_limit_is_refused(tmp_path):
    with pytest.raises(moemem.InputError, match="limit of 1 MiB"):
        files.read_text(saved(tmp_path, b" " * (2**20 + 1)), max_bytes=2**20)


def test_control_characters_in_a_name_stay_off_the_terminal(tmp_path):
    result = run("estimate", saved(tmp_path, TEXT.encode(), "a\x1b[2Jb\x07.json"), color=True)
    assert result.exit_code == 0
    assert r"a\x1b[2Jb\x07.json" in result.stdout
    assert "\x1b[2J" not in result.output
    assert "\x07" not in result.output


def test_a_mistyped_id_gets_a_suggestion(monkeypatch):
    monkeypatch.setattr("moemem.sources.hub.fetch_file", lambda *_: None)
    assert "Did you mean Qwen/Qwen3-30B-A3B" in run("estimate", "Qwen/Qwen3-30B-A3").stderr
    assert "Did you mean openai/gpt-oss-20b?" in run("estimate", "gpt-oss-20b").stderr


def test_overrides_reach_a_nested_config():
    model = "Qwen/Qwen3.5-35B-A3B"
    nested = moemem.estimate(
        model, flags=["--hf-overrides", '{"text_config": {"num_experts": 64}}']
    )
    assert nested.layers[0].total_experts == 64
    misplaced = moemem.estimate(model, flags=["--hf-overrides", '{"num_experts": 64}'])
    assert "only inside text_config" in misplaced.warnings[0]


def spoiled(config, data):
    """The config with one field, at any depth, given a value of another kind."""
    key = data.draw(st.sampled_from(sorted(config)))
    if isinstance(config[key], dict) and config[key] and data.draw(st.integers(0, 9)):
        return config | {key: spoiled(config[key], data)}
    return config | {key: data.draw(st.sampled_from(JUNK))}


@settings(max_examples=150)
@given(st.sampled_from(sorted(bundled_specs())), st.data())
def test_a_spoiled_field_gives_an_answer_or_one_message(tmp_path_factory, name, data):
    config = json.dumps(spoiled(load_model(name).config, data)).encode()
    result = run("fit", saved(tmp_path_factory.getbasetemp(), config), "--gpu", "B200", "--json")
    if result.exit_code == 2:
        assert result.stderr.startswith("Error: ")
    else:
        assert json.loads(result.stdout)["verdict"]


def test_a_known_family_needs_neither_torch_nor_the_hub_client():
    script = f"""
import sys, moemem
moemem.estimate({MODEL!r}), moemem.fit({MODEL!r}, gpu="H100"), moemem.plan({MODEL!r}, gpu="H100")
print(sorted({{"torch", "transformers", "huggingface_hub"}} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"

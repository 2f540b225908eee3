"""Nemotron-3-Nano in online FP8 is too large for an L40S on vLLM 0.22.0, and not on 0.29.0."""

import json
import re

import pytest

import moemem
from tests.support import ROOT, run

NANO = "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16 -q fp8 --max-model-len 8192 --max-num-seqs 8"
SMALL = "ibm-granite/granite-3.1-1b-a400m-instruct"


@pytest.fixture
def check(tmp_path):
    def check(text, *args):
        (tmp_path / "file.yaml").write_text(text)
        return run("check", tmp_path / "file.yaml", *args)

    return check


def compose(**commands):
    services = {
        name: {"image": f"vllm/vllm-openai:{tag}", "command": line, "gpus": [{"device_ids": [gpu]}]}
        for gpu, (name, (tag, line)) in enumerate(commands.items())
    }
    return json.dumps({"services": services})


def deployments(result):
    return {entry["name"]: entry for entry in json.loads(result.stdout)["deployments"]}


def test_the_exit_status_is_the_worst_and_an_error_hides_nothing(check):
    services = {"new": ("v0.29.0", NANO)}
    assert check(compose(**services), "--gpu", "L40S").exit_code == 0
    services["old"] = ("v0.22.0", NANO)
    assert check(compose(**services), "--gpu", "L40S").exit_code == 1
    services["typo"] = ("v0.29.0", f"{SMALL} --api-key s3cr3t --max-modle-len 8")
    result = check(compose(**services), "--gpu", "L40S", "--json")
    verdicts = [entry["verdict"] for entry in deployments(result).values()]
    assert (result.exit_code, verdicts) == (2, ["fits", "does_not_fit", "error"])
    assert "s3cr3t" not in result.output


def test_another_version_shows_what_moves(check):
    text = compose(nano=("v0.29.0", f"{NANO} --api-key s3cr3t"))
    result = check(text, "--gpu", "L40S", "--engine-version", "0.22.0", "--json")
    nano = deployments(result)["nano"]
    assert (result.exit_code, nano["before"]["verdict"], nano["verdict"]) == (
        1,
        "fits",
        "does_not_fit",
    )
    weights = next(change for change in nano["changes"] if change["label"] == "Weights")
    assert weights["after"] - weights["before"] == pytest.approx(14_687_404_032, rel=0.01)
    assert "s3cr3t" not in result.output
    screen = check(text, "--gpu=L40S", "--engine-version=0.22").stdout
    assert "Before: fits on 0.29.0. After: does not fit on 0.22.0." in screen
    assert re.search(r"Weights .* \+13\.\d\d\n", screen)
    # The weights overflow the limit, which leaves no cache rather than a negative one.
    assert re.search(r"KV cache +([\d.]+) GiB +0\.00 GiB +-\1\n", screen)


def test_an_upgrade_from_a_version_too_old_to_know_is_still_judged(check):
    result = check(compose(old=("v0.8.5", SMALL)), "--gpu=H100", "--engine-version=0.29", "--json")
    assert (result.exit_code, deployments(result)["old"]["before"]["verdict"]) == (0, "error")


def test_an_upgrade_that_drops_a_flag_breaks_the_deployment(check):
    text = compose(small=("v0.17.0", f"{SMALL} --swap-space 4"))
    assert check(text, "--gpu", "H100").exit_code == 0
    result = check(text, "--gpu", "H100", "--engine-version", "0.18.0")
    assert (result.exit_code, "has no --swap-space" in result.stdout) == (1, True)


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [
        ("-tp 2", "refused"),
        ("-tp 2 --served-model-name ray", "refused"),
        ("-tp 2 --distributed-executor-backend ray", "fits"),
        ("-tp 2 --nnodes 2", "fits"),
        ("-dp 2 -dpl 1", "fits"),
        ("-dp 2 -dpe", "fits"),
    ],
)
def test_the_layout_must_fit_the_containers_gpus(check, flags, verdict):
    command = f"{SMALL} --max-num-seqs 8 {flags}"
    result = check(compose(small=("v0.29.0", command)), "--gpu", "H100", "--json")
    assert deployments(result)["small"]["verdict"] == verdict


def test_an_unpinned_image_gets_a_warning(check):
    result = check(compose(small=("latest", SMALL)), "--gpu", "H100")
    assert (result.exit_code, "small: No vLLM version is pinned" in result.stderr) == (0, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (compose(small=("latest", SMALL)), "add --gpu"),
        ("services: {web: {image: nginx}}", "No vLLM deployment"),
        ("", "No vLLM deployment"),
        ("model: a/b", "file.yaml: expected a list under `deployments`"),
    ],
)
def test_a_file_that_cannot_be_checked_never_passes(check, text, message):
    result = check(text)
    assert (result.exit_code, message in " ".join(result.output.split())) == (2, True)


def test_the_manuals_list_fits(check):
    listing = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/check.md").read_text(), re.DOTALL)[1]
    assert list(deployments(result := check(listing, "--json"))) == ["chat", "reasoning"]
    assert result.exit_code == 0


def test_standard_input_is_a_file():
    result = run("check", "-", "--gpu", "L40S", "--json", input=compose(old=("v0.22.0", NANO)))
    assert (result.exit_code, deployments(result)["old"]["file"]) == (1, "-")


def test_a_tight_deployment_says_how_short_it_may_be(check):
    asked = {"model": "Qwen/Qwen3-30B-A3B", "flags": "--max-model-len 512"}
    room = moemem.fit(**asked, gpu="H100").capacity[-1]
    deployment = asked | {"concurrency": int(room.low_requests + room.high_requests) // 2}
    result = check(json.dumps({"deployments": [deployment]}), "--gpu", "H100")
    assert (result.exit_code, "At worst it is" in " ".join(result.stdout.split())) == (3, True)

"""What a newcomer must not trip over on a screen."""

import re

import pytest

import moemem
from tests.support import run

QWEN = "Qwen/Qwen3-30B-A3B"
OVER = "zai-org/GLM-5-FP8 --gpu H200 -dp 8 -ep --max-model-len 32K"


def screen(line, command="fit"):
    return run(command, *line.split()).output


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        (f"{QWEN} --gpu H100", "Fits."),
        (f"{QWEN} --gpu H100 --engine-version 9.0", "Fits."),  # which has a warning
        (f"{QWEN} --gpu H100 -tp 3", "Refused."),
        (f"{QWEN} --gpu H100 --mm-ipc-gpu-memory-gb 30", "Tight."),
        (OVER, "Does not fit."),
    ],
)
def test_the_last_paragraph_is_the_verdict(line, verdict):
    assert screen(line).split("\n\n")[-1].startswith(verdict)


def test_small_terms_share_a_row_unless_asked_for():
    line = f"{QWEN} --gpu H100"
    assert re.search(r"\d small terms", screen(line))
    assert "Top-p scratch" not in screen(line)
    assert "Top-p scratch" in screen(f"{line} --all-terms")


@pytest.mark.parametrize("line", [OVER, f"{QWEN} --gpu H100", f"{QWEN} --gpu L40S --engine sglang"])
def test_the_rows_add_up_and_no_cache_is_negative(line):
    shown = screen(line)
    rows = re.findall(r"(?m)^([█▓▒▚░·]) (.+?)  +(-?\d+\.\d\d)", shown)
    total = float(re.search(r"= The GPU +(\S+)", shown)[1])
    assert sum(float(size) for *_, size in rows) == pytest.approx(total, abs=0.06)
    assert not re.search(r"KV cache and state +-|(about|leaves|has) -\d", shown)


def test_counts_of_requests_say_whose_they_are():
    assert "requests in all" in " ".join(screen(OVER).split())
    shown = " ".join(screen(f"{QWEN} --gpu H100 -dp 2").split())
    each, both = re.search(
        r"Each replica's .* or (\S+) requests .*: (\S+) in all 2", shown
    ).groups()
    assert float(both) == pytest.approx(2 * float(each), abs=0.11)


def test_one_of_a_thing_is_singular():
    shown = screen(f"{QWEN} --gpu H100 --gpu-memory 59.5 --max-num-seqs 1 --max-model-len auto")
    assert "1 sequence," in shown
    assert not re.search(r"\b1 (tokens|sequences|requests)", " ".join(shown.split()))
    assert "1 request of 1 token in" in screen(
        f"{QWEN} --gpu H100 --input-len 1 --output-len 1", "plan"
    )


def test_the_list_of_commands_cuts_no_summary_short():
    assert "..." not in run("--help").stdout.partition("Commands:")[2]


def test_check_names_each_deployments_own_engine(tmp_path):
    listed = tmp_path / "deployments.yaml"
    sglang = f"- {{name: a, gpu: H100, model: {QWEN}, engine: sglang, engine-version: 0.5.17}}\n"
    listed.write_text(f"version: 1\ndeployments:\n{sglang}")
    assert moemem.check(listed).engine == "sglang"
    vllm = f"- {{name: b, gpu: H100, model: {QWEN}, engine-version: 0.29.0}}\n"
    listed.write_text(listed.read_text() + vllm)
    assert re.search(r"(?m)^a .* SGLang 0.5.17 .*\nb .* vLLM 0.29.0 ", screen(str(listed), "check"))


def test_the_models_own_limit_is_not_called_a_limit_of_memory():
    assert "the model's own limit of 40,960" in screen(f"{QWEN} --gpu H100 --max-model-len 8K")
    longer = f"{QWEN}-Instruct-2507 --gpu H100 --max-model-len 8K"
    assert "The longest context that starts is about" in screen(longer)


def test_nothing_is_called_measured_on_the_meta_device():
    pytest.importorskip("transformers")
    assert "Measured" not in screen("Qwen/Qwen3-30B-A3B-FP8", "verify")

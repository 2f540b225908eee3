import json
import os
import re
import shlex
from html.parser import HTMLParser

import pytest

import moemem
from moemem.report import verify
from moemem.report.page import as_page
from moemem.results.verify import ModelCheck, VerifyResult
from tests.cli.test_audit import NANO, nano_log
from tests.support import run

QWEN = "Qwen/Qwen3-30B-A3B"
SECTIONS = ("The budget", "Requests held against context length", "w13_weight")


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.elements, self.text = source, [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.elements if tag == name]


@pytest.fixture
def page(tmp_path):
    def page(*args, status=0):
        done = run(args[0], "--html", tmp_path / "page.html", *args[1:])
        assert done.exit_code == status, done.output
        return Page((tmp_path / "page.html").read_text(encoding="utf-8")), done.stdout

    return page


def test_fit_has_every_section_and_needs_nothing_else(page):
    shown, stdout = page("fit", f"{QWEN}-Instruct-2507", "--gpu", "H100", "--json", status=1)
    answer = json.loads(stdout)
    for text in (*SECTIONS, "Does not fit.", *(each["command"] for each in answer["remedies"])):
        assert text in shown.text
    assert not re.search(r"<script|<link|src=|href=|url\(|@import", shown.source)
    *points, asked = shown.all("circle")
    assert (asked["class"], asked["cx"]) == ("asked", points[0]["cx"])
    assert "Asked for: 1" in shown.text
    assert "Its range" in shown.text
    heights = [float(point["cy"].rstrip("%")) for point in points]
    assert len(heights) == len(answer["capacity"])
    assert heights == sorted(heights, reverse=True)  # drawn from the longest context


def test_the_bar_is_to_scale(page):
    shown, stdout = page("fit", QWEN, "--gpu", "H200", "--engine-version", "0.29", "--json")
    answer = json.loads(stdout)
    widths = {part["class"]: float(part["style"][6:-1]) / 100 for part in shown.all("i")}
    for series, size in ("weights", answer["terms"][0]), ("cache", answer["kv_cache"]):
        assert widths[series] == pytest.approx(size["bytes"] / answer["total_bytes"], abs=1e-3)
    limit = {"class": "mark limit right", "style": "right:8.00%"}  # vLLM's utilization is 0.92
    assert limit in shown.all("div")


@pytest.mark.parametrize(
    ("flags", "status", "text"),
    [
        ("-tp 3", 1, "Refused."),
        ("--gpu-memory 20", 1, "Does not fit."),
        ("--max-model-len 256", 0, "Requests held"),
        ("--kv-cache-memory-bytes 100M", 1, "Requests held"),
        ("--mm-ipc-gpu-memory-gb 30", 3, "--mm-ipc-gpu-memory-gb is not sized"),
    ],
)
def test_budgets_with_nothing_or_little_to_draw(page, flags, status, text):
    assert text in page("fit", QWEN, "--gpu", "H100", *flags.split(), status=status)[0].text


def test_plan_lists_every_plan_and_the_budget_of_the_smallest(page):
    shown, stdout = page("plan", QWEN, "--concurrency", "8", "--json")
    plans = json.loads(stdout)["plans"]
    for text in (*SECTIONS, *(line for plan in plans for line in plan["commands"])):
        assert text in shown.text
    assert f"KV cache and state{plans[0]['kv_cache_bytes'] / 2**30:.2f}" in shown.text


@pytest.mark.parametrize("prices", [[], ["--price", "H100=2", "--price", "L4=0.4"]])
def test_plan_plots_speed_against_gpus_or_cost(page, prices):
    load = "--gpu H100 --gpu L4 --concurrency 300 --input-len 8K --output-len 1K --json"
    shown, stdout = page("plan", QWEN, *load.split(), *prices)
    plans = json.loads(stdout)["plans"]
    assert ("Cost an hour" in shown.text) == bool(prices)
    points = [[float(each[axis][:-1]) for axis in ("cx", "cy")] for each in shown.all("circle")]
    figures = [(plan["cost_per_hour"] or plan["gpus"], -plan["speed"]["tpot_ms"]) for plan in plans]
    for axis in (0, 1):
        places = range(len(plans))
        drawn = sorted(places, key=lambda place: points[place][axis])
        assert drawn == sorted(places, key=lambda place: figures[place][axis])
    assert f"KV cache and state{plans[0]['kv_cache_bytes'] / 2**30:.2f}" in shown.text


def test_plan_marks_the_speed_that_was_asked_for(page):
    load = "--gpu H100 --gpu H200 --concurrency 64 --input-len 8K --output-len 1K --max-tpot-ms 50"
    shown, _ = page("plan", QWEN, *load.split())
    (limit,) = (line for line in shown.all("line") if line["class"] == "asked")
    speeds = [each for each in shown.all("circle") if "class" not in each][:2]
    assert "Asked for: at most 50" in shown.text
    assert all(float(each["cy"][:-1]) >= float(limit["y1"][:-1]) for each in speeds)  # below it


def test_a_plan_that_finds_nothing_says_so(page):
    assert "Nothing fits" in page("plan", QWEN, "--gpu", "1xT4", status=1)[0].text


def test_verify_shows_its_layers(page):
    pytest.importorskip("transformers")
    shown, _ = page("verify", "mistralai/Mixtral-8x7B-v0.1")
    assert "Passed." in shown.text
    assert f"w13_weight{8 * 2 * 14336 * 4096:,}" in shown.text


def test_names_stay_text_and_keys_stay_out(page, tmp_path):
    name = "<img src=x onerror=\"a('b')\">&amp;"
    (tmp_path / name).write_text(run("spec", QWEN).stdout)
    pasted = shlex.join(["vllm", "serve", str(tmp_path / name), "--served-model-name", "</pre><b>"])
    pasted = f"HF_TOKEN=s3cr3t {pasted} --api-key s3cr3t --hf-token=s3cr3t"
    shown, _ = page("fit", "--gpu", "L40S", "--", pasted, status=1)
    assert name in shown.text
    assert "</pre><b>" in shown.text
    assert not shown.all("img")
    assert "s3cr3t" not in shown.source


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent/page.html", "there is no folder absent"),
        (".", "is a directory"),
        ("x" * 300, "Cannot write the page"),
        ("--format", "takes the name of a file"),
    ],
)
def test_a_file_that_cannot_be_written_is_bad_input(tmp_path, monkeypatch, name, cause):
    monkeypatch.chdir(tmp_path)
    done = run("fit", QWEN, "--gpu", "H100", "--html", name)
    assert (done.exit_code, done.stdout, os.listdir()) == (2, "", [])
    assert cause in done.stderr


def test_a_real_start_brings_its_predicted_budget(tmp_path):
    (tmp_path / "log").write_text(nano_log())
    start = moemem.audit(tmp_path / "log", gpu="H100")
    model = ModelCheck(model=NANO, origin="bundled spec", layout="TP1", engine=start)
    text = Page(as_page(verify.render(VerifyResult(gpu="H100", models=[model])))).text
    for section in ("The log agrees.", "The predicted budget", *SECTIONS[1:]):
        assert section in text

import json
import os
import shlex
import subprocess
import sys

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from moemem.report import Banner, Bar, Commands, Heading, Keyed, Marked, Report, Table
from moemem.report.text import Terminal, as_text
from tests.support import run

QWEN = "Qwen/Qwen3-30B-A3B"
MOEMEM = [sys.executable, "-c", "from moemem.cli.main import main; main()"]


def bar_lines(weights, cache, limit, end, width=42):
    parts = [(Keyed("Weights", "weights"), weights), (Keyed("KV", "cache"), cache)]
    bar = Bar(parts, ("limit", limit), ("GPU", end))
    return as_text(Report(evidence=[bar]), Terminal(width, unicode=False)).split("\n")


def test_a_bar_is_to_scale():
    assert bar_lines(40, 32, limit=72, end=80) == [
        "                              limit +",
        "####################****************|....|",
        "                                     GPU +",
        "# Weights  * KV  . Unused",
    ]


def test_a_bar_runs_past_the_gpu_that_it_overflows():
    assert bar_lines(400, 0, limit=30, end=40) == [
        "   + limit",
        "###|#|####################################",
        " GPU +",
        "# Weights",
    ]


@given(*[st.integers(1, 2**40)] * 4, st.integers(40, 100))
def test_a_bar_fills_the_width_and_each_label_points_at_a_mark(weights, cache, limit, end, width):
    above, bar, below, _ = bar_lines(weights, cache, limit, end, width)
    assert len(bar) == width >= max(len(above), len(below))
    assert bar[above.index("+")] == bar[below.index("+")] == "|"
    assert (above.index("+") < below.index("+")) == (limit <= end) or "||" in bar


@pytest.mark.parametrize("colour", [False, True])
def test_no_name_drives_the_terminal(colour):
    name = "a\x1b[2J\x1b[31m\x9b\x07\r\u202e\udcffz"
    table = Table([name] * 3, [[name, Marked(name, "bad"), Keyed(name, "cache")]], "lll")
    blocks = [name, Banner(name, "good", [name]), Commands(name, [name]), table]
    bar = Bar([(Keyed(name, "cache"), 1)], (name, 1), (name, 2))
    text = as_text(Report(Heading(name, [name]), [*blocks, bar]), Terminal(200, colour))
    assert ("\x1b" in text) == colour
    assert click.unstyle(text).count(ascii(name)[1:-1]) == 16


def test_a_long_name_stays_whole_in_a_table_that_is_too_wide():
    table = Table(("Name", "Value"), [("x" * 38, "1"), ("two\nlines", "22")], "lr")
    assert as_text(Report(evidence=[table]), Terminal(40, unicode=False)).split("\n") == [
        "Name       Value",
        "---------  -----",
        "x" * 38,
        "               1",
        "two lines     22",
    ]


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        (f"fit {QWEN} --gpu H100", "Fits."),
        (f"fit {QWEN} --gpu H100 --mm-ipc-gpu-memory-gb 30", "Tight."),
        (f"fit {QWEN}-Instruct-2507 --gpu H100", "KV lacking"),
        ("fit deepseek-ai/DeepSeek-V3 --gpu RTX-PRO-6000 --engine-version 0.22", "Does not fit."),
        (f"fit {QWEN} --gpu H100 -tp 3", "Refused."),
        (f"fit {QWEN} --gpu H100 --input-len 8K --output-len 1K", "has room for your 1 request of"),
        (f"fit {QWEN} --gpu H100 --engine-version 0.29 --gpu-memory-util 0.99", "over the GPU"),
        ("plan deepseek-ai/DeepSeek-V3", "The first choice is"),
        ("estimate nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-NVFP4", "w13_weight_scale_2"),
        ("estimate deepseek-ai/DeepSeek-V3", "w13_weight_scale_inv 256 × 32 × 56"),
        (f"estimate {QWEN} -tp 3", "The nearest layouts"),
        ("models", QWEN),
        ("gpus", "H100"),
    ],
)
def test_a_pipe_gets_80_columns_and_no_colour(line, shown):
    text = run(*shlex.split(line), env={"FORCE_COLOR": None}).stdout
    assert shown in text
    assert "\x1b" not in text
    assert not [row for row in text.splitlines() if len(row) > 80 and "   vllm serve" not in row]


@pytest.mark.parametrize(
    ("variables", "coloured"),
    [({}, True), ({"NO_COLOR": "1"}, False), ({"NO_COLOR": ""}, True), ({"TERM": "dumb"}, False)],
)
def test_a_screen_gets_its_own_width_and_colour_unless_declined(variables, coloured):
    screen, far_end = pytest.importorskip("pty").openpty()
    usual = {"TERM": "xterm", "COLUMNS": "60", "NO_COLOR": "", "FORCE_COLOR": ""}
    command = [*MOEMEM, "fit", QWEN, "--gpu", "H100"]
    with subprocess.Popen(command, stdout=far_end, env=os.environ | usual | variables):
        os.close(far_end)
        shown = b""
        while b"Fits." not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert (b"\x1b[" in shown) == coloured
    lines = click.unstyle(shown.decode()).splitlines()
    assert [len(line) for line in lines if "██" in line] == [60]  # the bar


@pytest.mark.parametrize("variables", [{"LC_ALL": "C"}, {"PYTHONIOENCODING": "latin-1"}])
def test_a_locale_without_unicode_gets_ascii(variables):
    command = [*MOEMEM, "fit", QWEN, "--gpu", "L40S", "--served-model-name", "é"]
    done = subprocess.run(command, capture_output=True, env=os.environ | variables)
    assert "# Weights" in done.stdout.decode("ascii")


def test_json_keeps_a_name_whole_and_its_controls_escaped(tmp_path):
    name = "é\x7f\x9b\u202e😀"
    (tmp_path / name).write_text(run("spec", QWEN).stdout)
    text = run("estimate", tmp_path / name, "--json").stdout
    assert text.isascii()
    assert json.loads(text)["model"] == str(tmp_path / name)

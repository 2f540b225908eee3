"""A command that has no answer never ends as one that does not fit, and never in a traceback."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.launch.files import SMALL
from tests.support import run

MOEMEM = f"{shlex.quote(sys.executable)} -m moemem"
needs_bash = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("bash"), reason="needs Linux"
)


def shell(line, folder, **variables):
    environment = os.environ | variables
    return subprocess.run(["bash", "-c", line], cwd=folder, env=environment, capture_output=True)


@needs_bash
@pytest.mark.parametrize(
    "words",
    [f"estimate {SMALL} > /dev/full", "gpus >&-", "--help > /dev/full", "audit <&-", "check - <&-"],
)
def test_a_stream_that_fails_is_one_line(words, tmp_path):
    done = shell(f"{MOEMEM} {words}", tmp_path)
    assert (done.returncode, done.stderr.count(b"\n"), done.stderr[:6]) == (2, 1, b"Error:")


def test_the_entry_point_leaves_its_callers_process_running():
    code = (
        "import atexit; from moemem.__main__ import main; atexit.register(print, 'went on'); main()"
    )
    done = subprocess.run([sys.executable, "-c", code, "gpus"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "went on")


def test_ctrl_c_exits_130(monkeypatch):
    def interrupted(*_files, **_options):
        raise KeyboardInterrupt

    monkeypatch.setattr("moemem.cli.check.check", interrupted)
    assert run("check", "a.yaml").exit_code == 130


@pytest.mark.parametrize(
    ("words", "kind", "message"),
    [
        (["fit", SMALL, "--gpu", "Z9"], "input", "Unknown GPU"),
        (["fit", SMALL, "--gpu", "MI300X"], "unsupported", "ROCm"),
        (["fit", "--gpu", "H100"], "input", "Missing argument"),
    ],
)
def test_with_json_an_error_is_json(words, kind, message):
    done = run(*words, "--json")
    error = json.loads(done.stdout)["error"]
    assert (done.exit_code, error["kind"], message in error["message"]) == (2, kind, True)
    assert message in done.stderr


@needs_bash
def test_a_files_name_need_not_be_utf_8(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.yaml")
    path.write_text(f"deployments: [{{model: {SMALL}, gpu: H100}}]")
    answer = json.loads(run("check", path, "--json").stdout)
    assert answer["deployments"][0]["file"].endswith("caf\\xe9.yaml")


@needs_bash
def test_a_remedy_can_be_pasted_in_an_ascii_locale(tmp_path):
    (tmp_path / "模型").mkdir()
    (tmp_path / "模型/config.json").write_text(run("spec", "Qwen/Qwen3-30B-A3B").stdout)
    done = shell(f"{MOEMEM} fit 模型 --gpu H100 --gpu-memory-utilization 0.5", tmp_path, LC_ALL="C")
    remedy = next(line for line in done.stdout.decode("ascii").splitlines() if "vllm serve" in line)
    assert shell(f'vllm() {{ test -d "$2"; }}; {remedy}', tmp_path).returncode == 0

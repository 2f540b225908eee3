"""The manual's commands and examples run, and print what it says that they print."""

import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest

from moemem import __version__
from tests.engines.vllm.logs import startup_log
from tests.support import ROOT, run

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
STARTED = startup_log("'model_tag': 'Qwen/Qwen3-30B-A3B', 'tensor_parallel_size': 2")
FENCE = re.compile(r"^( *)```(\w+)\n(.*?)^\1```\n(?:\n```text\n(.*?)^```\n)?", re.S | re.M)


def blocks(page, language):
    """Each block of code, and the output that follows it."""
    return [
        (re.sub(f"(?m)^{indent}", "", code), output)
        for indent, kind, code, output in FENCE.findall(page.read_text())
        if kind == language
    ]


def commands():
    for page in PAGES:
        for code, output in blocks(page, "sh"):
            for line in code.replace("\\\n", " ").splitlines():
                if found := re.search(r"(?:^|&& |\| )moemem (.*)", line):
                    words = shlex.split(found[1], comments=True)
                    marks = [pytest.mark.gpu] if words[0] == "verify" and "--gpu" in words else []
                    yield pytest.param(words, output, id=f"{page.name} {found[1]:.60}", marks=marks)


@pytest.fixture
def files_of_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "deployments.yaml").write_text(blocks(ROOT / "docs/check.md", "yaml")[0][0])
    (tmp_path / "deploy").mkdir()
    (tmp_path / "deploy/compose.yaml").write_text(blocks(ROOT / "docs/guide.md", "yaml")[0][0])
    (tmp_path / "next.json").write_text(blocks(ROOT / "docs/models.md", "json")[0][0])
    (tmp_path / "failed.log").write_text(blocks(ROOT / "docs/guide.md", "log")[0][0])
    (tmp_path / "server.log").write_text(STARTED)


@pytest.mark.parametrize(("words", "output"), list(commands()))
def test_a_command_answers(files_of_the_manual, words, output):
    if "--forward" in words and find_spec("vllm"):
        pytest.skip("a fault in vLLM's layer would leave CUDA unusable for the other tests")
    piped = Path("deploy/compose.yaml").read_text() if words[0] == "check" else STARTED
    result = run(*words, input=piped)
    assert result.exit_code in (0, 1, 3), result.output
    assert result.stdout
    for excerpt in output.split("...\n"):
        assert excerpt in result.stdout


@pytest.mark.parametrize("code", [code for page in PAGES for code, _ in blocks(page, "python")])
def test_a_python_example_runs(code, capsys):
    names = {}
    exec(code, names)
    if "acme_moe" in names:
        from moemem.model.config import Config
        from moemem.sources.load import load_model

        qwen = load_model("Qwen/Qwen3-30B-A3B")
        assert len(names["acme_moe"](Config(qwen.config, "")).layers) == 48
    else:
        assert "vllm serve" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        assert (page.parent / path).exists(), path
        if not anchor:
            continue
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / path if path else page).read_text())
        assert anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]


def test_the_version_is_printed():
    assert run("--version").stdout == f"moemem, version {__version__}\n"


def test_the_shell_completes_commands_and_flags():
    def completions(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return run(prog_name="moemem", env={"_MOEMEM_COMPLETE": "bash_complete", **words}).stdout

    assert completions("moemem es") == "plain,estimate\n"
    assert completions("moemem fit --max-mo") == "plain,--max-model-len\n"

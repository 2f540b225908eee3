"""How words on our command line reach a command, pasted ones included."""

import shlex

import click
import pytest

from moemem.api.inputs import make_launch
from moemem.cli.options import engine_version_option, gpu_options
from moemem.cli.serve import ServeCommand
from moemem.engines.vllm.flags.writing import serve_command
from moemem.errors import InputError

SECRET = "s3cr3t-value"


@click.command(cls=ServeCommand)
@click.argument("model")
@gpu_options("none")
@engine_version_option
@click.option("--json", "as_json", is_flag=True)
def command(**received):
    return received


def receive(*words):
    return command.main(list(words), standalone_mode=False)


@pytest.mark.parametrize(
    "line",
    [
        "org/m --gpu H100 -tp 2",
        "-tp 2 --gpu=H100 org/m",
        "--model org/m -tp 2 --gpu H100",
        "org/m --gpu H100 -- -tp 2",
        "--gpu H100 -- vllm serve org/m -tp 2",
        "--gpu H100 vllm serve org/m -tp 2",
        "'vllm serve org/m -tp 2' --gpu H100",
        "-- vllm serve org/m -tp 2 --gpu H100 --json",
        "--gpu H100 -- 'vllm serve org/m' -tp 2 --json",
        "org/m --gpu H100 -- vllm serve /mnt/elsewhere -tp 2",
    ],
)
def test_the_model_and_flags_come_in_any_order(line):
    received = receive(*shlex.split(line))
    assert [received[key] for key in ("model", "gpu", "flags")] == ["org/m", "H100", ["-tp", "2"]]


@pytest.mark.parametrize(
    "script",
    [
        "VLLM_USE_DEEP_GEMM=0 vllm serve org/m -tp 2",
        "$ sudo env VLLM_USE_DEEP_GEMM=0 nohup /opt/bin/vllm serve org/m -tp 2 > log 2>&1 &",
        "echo vllm serve x; export VLLM_USE_DEEP_GEMM=0 && uv run vllm serve 'org/m' -tp \"2\"|tee",
        "export VLLM_USE_DEEP_GEMM=0 # it's slow\r\nvllm serve org/m \\ \r\n  -tp 2 # two\r\n",
        "VLLM_USE_DEEP_GEMM=0 vllm serve org/m \\\n  # the layout\n  -tp 2",
        'O=org; A="-tp 2"\nVLLM_USE_DEEP_GEMM=${UNSET_HERE:-0} vllm serve "${O}/m" $A',
        "if a; then export VLLM_USE_DEEP_GEMM=0 N=2; vllm serve org/m -tp $N; fi",
        'A=(org/m # the model\n "-tp"); A+=(2); VLLM_USE_DEEP_GEMM=0 vllm serve "${A[@]}" "$@"',
        'A=-tp; A+=" 2"; E=; VLLM_USE_DEEP_GEMM=0 vllm serve org/m $E $A',
        """VLLM_USE_DEEP_GEMM=0 sh -c 'exec vllm serve "$@"' -- org/m -tp 2""",
        "VLLM_USE_DEEP_GEMM=0 python3 -m vllm.entrypoints.openai.api_server --model org/m -tp 2",
        "docker run -it --gpus all -p 80:80 -e VLLM_USE_DEEP_GEMM=0 -e T=$UNSET_HERE --ipc=host "
        "vllm/vllm-openai --model org/m -tp 2",
        "docker run --env=VLLM_USE_DEEP_GEMM=0 --entrypoint bash img -lc 'vllm serve org/m -tp 2'",
        "export VLLM_USE_DEEP_GEMM=0; podman run -e VLLM_USE_DEEP_GEMM my/vllm org/m -tp 2",
        'docker run --entrypoint="" -eVLLM_USE_DEEP_GEMM=0 vllm/vllm-openai vllm serve org/m -tp 2',
        "$env:VLLM_USE_DEEP_GEMM = 0\r\nvllm serve org/m `\r\n  -tp 2",
        "%env VLLM_USE_DEEP_GEMM=0\n!vllm serve org/m ^\n -tp 2",
        "```bash\nVLLM_USE_DEEP_GEMM=0 \\   vllm serve\xa0org/m \\   -tp 2\n```",
        "[Service]\nEnvironment=VLLM_USE_DEEP_GEMM=0 'A=-tp 2'\nExecStart=/bin/vllm serve org/m $A",
    ],
)
def test_a_pasted_script(script):
    received = receive("--", script)
    assert (received["model"], received["flags"]) == ("org/m", ["-tp", "2"])
    assert received["environment"] == {"VLLM_USE_DEEP_GEMM": "0"}


def test_pasted_words_keep_their_quoting():
    json = '{"a": "$b c"}'
    received = receive("--", "A=1 2", "vllm", "serve", "m", "\\\n", "--hf-overrides", json)
    assert received["flags"] == ["--hf-overrides", json]


def test_the_process_variables_count_but_stay_out_of_containers(monkeypatch):
    monkeypatch.setenv("VLLM_USE_DEEP_GEMM", "0")
    assert receive("m")["environment"] == {"VLLM_USE_DEEP_GEMM": "0"}
    assert receive("--", "vllm serve m")["environment"] == {"VLLM_USE_DEEP_GEMM": "0"}
    assert receive("--", "docker run vllm/vllm-openai m")["environment"] == {}


@pytest.mark.parametrize(
    ("image", "version"),
    [
        ("vllm/vllm-openai:v0.22.0", "0.22.0"),
        ("mirror.example:5000/vllm/vllm-openai:v0.29.1-cu130@sha256:ab", "0.29.1"),
        ("vllm/vllm-openai:v1.0.0", "1.0.0"),
        ("vllm/vllm-openai", "latest"),
        ("nvcr.io/nvidia/vllm:25.09-py3", "latest"),
        ("lmcache/vllm-openai:v0.3.5", "latest"),
    ],
)
def test_the_version_comes_from_the_image_tag(image, version):
    assert receive("--", "docker", "run", image, "m")["engine_version"] == version
    chosen = receive("--engine-version", "0.20", "--", "docker", "run", image, "m")
    assert chosen["engine_version"] == "0.20"


def test_a_mounted_config_file_is_read_on_the_host(tmp_path):
    (tmp_path / "m").mkdir()
    (tmp_path / "serve.yaml").write_text("model: /data/m\ntensor-parallel-size: 2\n")
    received = receive(
        "--", f"docker run -v {tmp_path}:/data:ro vllm/vllm-openai --config /data/serve.yaml"
    )
    assert received["model"] == str(tmp_path / "m")
    assert received["flags"] == ["--tensor-parallel-size", "2"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--", "vllm serve m -tp $UNSET_HERE"], r"\$UNSET_HERE is not set"),
        (["--", "vllm", "serve", "${UNSET_HERE}"], r"\$UNSET_HERE is not set"),
        (["--", "VLLM_USE_DEEP_GEMM=$UNSET_HERE vllm serve m"], r"\$UNSET_HERE is not set"),
        (["--", "if a; then N=1; else N=2; fi; vllm serve m -tp $N"], r"\$N is not set"),
        (["--", "N=1; [ -f x ] && N=2; vllm serve m -tp $N"], r"\$N is not set"),
        (["--", "vllm serve m --chat-template 'x"], "never closed"),
        (["--", "vllm serve a & vllm serve b"], "2 different"),
        (["--", "ls", "-l"], "no `vllm serve`"),
        (["--", "sh -c 'vllm serve m\n --enforce-eager'"], "--enforce-eager never reaches"),
        (["--", "A=xx;" + "A=$A$A;" * 60 + " vllm serve m"], "longer than"),
        (["m", "--model", "n"], "Two models"),
        (["--", "vllm serve m --model n"], "Two models"),
        (["--", "vllm serve m --served-model-name a $(cat flags)"], "cannot work out"),
        (["--", "vllm serve m --enable-prefix-\ncaching -tp 2"], "-tp never reaches"),
        (["--", "vllm serve m \\\n> --enforce-eager"], "name of a file"),
        (["m", "--api-key", SECRET, "\u2013tp", "2"], "value of --api-key"),
        (["m", "--gpu"], "no value after --gpu"),
        (["m", "--config", "a\0"], "NUL"),
        (["m", "--served-model-name", "\udcff"], "not UTF-8"),
        (["m", "--jsno"], "Did you mean --json"),
        (["m", f"HF_TOKEN={SECRET}"], "HF_TOKEN=.* is not expected"),
        (["m", f"--api-kye={SECRET}"], "--api-kye"),
    ],
)
def test_a_bad_command_is_explained_without_its_secrets(words, message):
    with pytest.raises(InputError, match=message) as error:
        receive(*words)
    assert SECRET not in str(error.value)


def test_vllms_flags_are_completed():
    context = command.make_context("fit", ["m", "-tp", "2"], resilient_parsing=True)
    offered = [item.value for item in command.shell_complete(context, "--gpu-m")]
    assert offered == ["--gpu-memory", "--gpu-memory-utilization"]


def test_nothing_is_executed(tmp_path):
    mark = tmp_path / "ran"
    received = receive("--", f"touch {mark}; vllm serve m --host $(touch {mark}) --uds `>{mark}`")
    assert received["model"] == "m"
    assert not mark.exists()


def test_a_command_is_written_back_quoted_and_without_secrets():
    transfer = f'{{"kv_connector": "X", "password": "{SECRET}"}}'
    flags = ["-tp", "2", "--api-key", SECRET, f"--hf_token={SECRET}", "--chat-template", "$(x); y"]
    flags += ["--kv-transfer-config", transfer, "--tensor-parallel-size", "4"]
    launch = make_launch(flags, {"VLLM_USE_DEEP_GEMM": "0", "HF_TOKEN": SECRET}, None)
    line = serve_command(launch._replace(model="a b"))
    assert line == (
        "VLLM_USE_DEEP_GEMM=0 vllm serve 'a b' --tensor-parallel-size 4 "
        '--api-key "$VLLM_API_KEY" --hf-token "$HF_TOKEN" '
        "--chat-template '$(x); y' "
        """--kv-transfer-config '{"kv_connector": "X", "password": "***"}'"""
    )

"""Write model_specs/sglang/flags.toml and models.toml from SGLang's own wheels.

    python -m scripts.sglang_release CACHE_FOLDER [NEW_VERSION ...]

Every release that flags.toml lists is read again, with any new ones. Flags come from the parser
that the release builds, and variables and architectures from its source. No GPU is needed. Flags
that `roles.toml` does not place yet are printed: until someone does, moemem bounds them.
"""

import argparse
import ast
import importlib.abc
import importlib.machinery
import json
import os
import re
import subprocess
import sys
import textwrap
import tomllib
import types
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import Any

from scripts import wheels

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "model_specs" / "sglang"
# What building the parser imports. SGLang's other requirements are CUDA libraries.
REQUIREMENTS = """
    torch==2.13.0 transformers==5.19.0 openai==2.8.0 meteorjson<4 numpy psutil pydantic msgspec
    orjson pyzmq requests aiohttp fastapi uvicorn uvloop pillow einops pybase64 dill gguf
    partial_json_parser setproctitle prometheus-client sentencepiece tiktoken xxhash zstandard
    blake3 scipy distro easydict python-multipart loguru jsonschema nvidia-ml-py IPython
"""
WITHOUT_THEIR_REQUIREMENTS = ["compressed-tensors==0.18.0", "triton==3.6.0"]
ABSENT = """
    sgl_kernel flashinfer deep_gemm deep_ep cutlass cuda tvm_ffi torchvision torchaudio torchcodec
    xgrammar llguidance outlines numba timm soundfile torchao openai_harmony mistral_common
    anthropic
"""
HEADER = '# Written by scripts/sglang_release.py. A span leaves out its end: "0.5.20..1.0.1".\n'

Facts = dict[str, dict[str, list[str]]]  # the words under each key of each table


def main(store: Path, new_versions: Sequence[str]) -> None:
    store.mkdir(parents=True, exist_ok=True)
    known = _toml("flags").get("releases", [])
    versions = sorted({*known, *new_versions}, key=lambda text: [*map(int, text.split("."))])
    python = wheels.environment(store / "venv", REQUIREMENTS.split(), WITHOUT_THEIR_REQUIREMENTS)
    folders = {
        version: wheels.unpacked(f"sglang=={version}", store / version, _is_source)
        for version in versions
    }
    flags = {version: _flag_facts(python, folder, store) for version, folder in folders.items()}
    models = {version: _model_facts(folder) for version, folder in folders.items()}
    (DATA / "flags.toml").write_text(f"{HEADER}releases = {json.dumps(versions)}\n{_spans(flags)}")
    (DATA / "models.toml").write_text(HEADER + _spans(models))
    given = {
        name for facts in flags.values() for names in facts["arity"].values() for name in names
    }
    unplaced = sorted(name for name in given if not _role_of(name))
    print("Not placed in roles.toml:", *unplaced or ["nothing"])


def _role_of(flag: str) -> str | None:
    roles = _toml("roles")["flags"].items()
    matching = (role for role, words in roles if any(fnmatchcase(flag, w) for w in words.split()))
    return next(matching, None)


@cache
def _toml(name: str) -> dict[str, Any]:
    path = DATA / f"{name}.toml"
    return tomllib.loads(path.read_text()) if path.exists() else {}


def _is_source(name: str) -> bool:
    return not name.endswith(".so")


def _flag_facts(python: Path, folder: Path, store: Path) -> Facts:
    listing = store / f"{folder.name}.json"
    if not listing.exists():
        environment = os.environ | {"PYTHONPATH": str(folder), "HF_HUB_OFFLINE": "1"}
        command = [python, "-m", "scripts.sglang_release", "--list", listing]
        subprocess.run(command, cwd=ROOT, env=environment, check=True)
    facts: Facts = defaultdict(lambda: defaultdict(list))
    for option in json.loads(listing.read_text()):
        name, *aliases = (spelling.removeprefix("--") for spelling in option["spellings"])
        if not option["is_removed"]:
            facts["arity"][option["arity"]].append(name)
            facts["aliases"][name] += aliases
            facts["choices"][name] += option["choices"] if _role_of(name) == "sized" else ()
            is_noted = _role_of(name) not in ("sized", "harmless") and option["arity"] == "value"
            facts["defaults"][name] += option["default"].split() if is_noted else ()
    # A few variables are read where they are used, and so are missing from environ.py.
    sources = (path.read_text("utf-8") for path in (folder / "sglang/srt").rglob("*.py"))
    named = {name for text in sources for name in re.findall(r"SGLANG_\w+", text)}
    placed = " ".join(_toml("roles")["variables"].values()).split()
    facts["variables"]["names"] = [name for name in placed if name in named]
    return facts


def _model_facts(folder: Path) -> Facts:
    """A file of srt/models/ names the architectures that it serves in `EntryClass`."""
    names = [
        name.id
        for path in (folder / "sglang/srt/models").rglob("*.py")
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "EntryClass"
        for name in ast.walk(node.value)
        if isinstance(name, ast.Name)
    ]
    return {"architectures": {"names": names}}


def _spans(by_version: Mapping[str, Facts]) -> str:
    """Each word, under the span of releases that have it."""
    versions = list(by_version)
    releases_with = defaultdict(list)
    for version, facts in by_version.items():
        for table, keys in facts.items():
            for key, words in keys.items():
                for word in set(words):
                    releases_with[table, key, word].append(version)
    tables: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for (table, key, word), having in sorted(releases_with.items()):
        first, after = versions.index(having[0]), versions.index(having[-1]) + 1
        span = f"{having[0] if first else ''}..{''.join(versions[after : after + 1])}"
        tables[table][f'{key}."{span}"'].append(word)
    return "".join(
        f"\n[{table}]\n" + "".join(_entry(key, words) for key, words in sorted(keys.items()))
        for table, keys in tables.items()
    )


def _entry(key: str, words: Sequence[str]) -> str:
    lines = textwrap.wrap(" ".join(words), 100, break_on_hyphens=False, break_long_words=False)
    short = f'{key} = "{lines[0]}"\n'
    return (
        short
        if len(lines) == 1 and len(short) <= 100
        else "\n".join([f"{key} = '''", *lines, "'''\n"])
    )


# The rest runs in the release's own environment.


class _Anything(type):
    """Stands for whatever an absent module would offer: a class, a function or a decorator."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Anything(name, (), {})

    def __call__(cls, *_: Any, **__: Any) -> Any:
        return cls

    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        return {"type": "any"}


class _AbsentModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: Any) -> Any:
        is_absent = name.partition(".")[0] in ABSENT.split()
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_absent else None

    def exec_module(self, module: types.ModuleType) -> None:
        module.__getattr__ = partial(_Anything.__getattr__, _Anything)


def _options() -> Iterator[dict[str, Any]]:
    import transformers.modeling_utils  # they must find torchvision absent, and not faked
    import transformers.processing_utils

    # An older release registers configs that this transformers has gained since.
    register = transformers.AutoConfig.register
    transformers.AutoConfig.register = lambda kind, config, **_: register(
        kind, config, exist_ok=True
    )
    sys.meta_path.insert(0, _AbsentModules())
    from sglang.srt.server_args import ServerArgs

    parser = argparse.ArgumentParser(add_help=False)
    ServerArgs.add_cli_args(parser)
    arities = {0: "switch", None: "value", "?": "optional"}
    for action in parser._actions:
        yield {
            "spellings": action.option_strings,
            "arity": arities.get(action.nargs, "list"),
            "choices": [str(choice) for choice in action.choices or ()],
            "is_removed": bool(getattr(action, "error_message", None)),
            "default": "" if action.default in (None, argparse.SUPPRESS) else str(action.default),
        }


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--list", listing]:
            Path(listing).write_text(json.dumps(list(_options())))
        case [store, *versions] if not store.startswith("-"):
            main(Path(store).resolve(), versions)
        case _:
            sys.exit(__doc__)

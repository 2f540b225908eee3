"""Write a server's command so that it is safe to paste into a shell and to show to others."""

import re
import shlex
from collections.abc import Iterable, Mapping

from moemem.engines.words import Argument
from moemem.launch import Launch
from moemem.redact import MASK, names_a_secret, redact
from moemem.results.words import HEAD_ADDRESS


def command_line(
    launch: Launch,
    program: str,
    arguments: Iterable[Argument],
    *,
    secrets: Mapping[str, str],
    defaults: Mapping[str, object],
) -> str:
    """A flag that a later one overrides is left out, and so is one that only restores a default.

    So a remedy can simply be appended. `secrets` has the variable to print for each credential.
    """
    latest: dict[object, str] = {}
    for place, argument in enumerate(arguments):
        name, keys = argument.name, argument.keys
        extends_a_list = keys and keys[-1].endswith("+")
        key = place if extends_a_list else (name, keys)
        if name in defaults and argument.value == defaults[name]:
            latest.pop(key, None)
        elif name in secrets and argument.value is not True:
            latest[key] = f'--{name} "${secrets[name]}"'
        elif any(map(names_a_secret, keys)):
            latest[key] = shlex.join([".".join((f"--{name}", *keys)), MASK])
        else:
            latest[key] = " ".join(map(_quoted, argument.words))
    assignments = [f"{name}={_quoted(value)}" for name, value in launch.variables.items()]
    return " ".join([*assignments, program, _quoted(launch.model or ""), *latest.values()])


def _quoted(word: str) -> str:
    if word.startswith(HEAD_ADDRESS) and re.fullmatch(r"(:\d+)?", word[len(HEAD_ADDRESS) :]):
        return f'"{word}"'  # the shell is to fill it in
    # A line break inside JSON is only layout, and the command should stay on one line.
    return shlex.quote(redact(" ".join(word.split()) if word.lstrip()[:1] == "{" else word))

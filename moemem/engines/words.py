"""Group words into flags and their values, as argparse does for any engine."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from moemem.errors import InputError, did_you_mean
from moemem.launch import ReadYaml
from moemem.redact import redact

Arity = Literal["switch", "value", "json", "list", "optional"]

# What word processors and web pages make of one hyphen, or of two.
_OTHER_DASHES = "\u00ad\u2010-\u2015\u2212\ufe58\ufe63\uff0d"
_NUMBER = r"[\d.]+[kKmM]?"
_PLAIN_VALUE = r"(?as)[\w./:]++|\s*+[{\[].*"


class Flag(NamedTuple):
    name: str  # the long form, without its dashes
    arity: Arity
    negated: bool = False


class Argument(NamedTuple):
    """One flag with its values. A word that belongs to no flag has the name "model"."""

    name: str
    value: bool | str | list[str]
    words: Sequence[str]  # as they were written
    keys: tuple[str, ...] = ()  # of the dotted form, `--name.key.key`

    @property
    def is_positional(self) -> bool:
        return not _is_flag(self.words[0])


@dataclass(frozen=True)
class Grammar:
    """One engine's flags. That which names the model has the name "model"."""

    title: str
    command: str
    spellings: Callable[[], Mapping[str, Flag]]  # with their dashes
    takes_underscores: bool

    def is_flag_name(self, spelling: str) -> bool:
        """Whether it is a flag's whole name or alias, with its dashes."""
        return spelling.replace("_", "-") in self.spellings()

    def find_flag(self, spelling: str, other_names: Iterable[str] = ()) -> Flag:
        """`other_names` are offered too when the spelling is unknown."""
        known = self.spellings()
        dashed = spelling.replace("_", "-") if self.takes_underscores else spelling
        if dashed in known:
            return known[dashed]
        # argparse takes any unambiguous prefix, such as `--kv-cache-memory` or `--tp`.
        longer = {flag: name for name, flag in known.items() if name.startswith(dashed)}
        if len(longer) == 1:
            return next(iter(longer))
        if longer:
            names = sorted(longer.values(), key=len)[:4]
            raise InputError(f"{spelling} is ambiguous: it could be {' or '.join(names)}.")
        hint = did_you_mean(dashed, [*known, *other_names])
        raise InputError(
            f"{spelling[:80]} is not a flag of this command or of `{self.command}`.{hint}"
        )

    def read_head(
        self,
        spelling: str,
        keys: Sequence[str],
        attached: str,
        following: Sequence[str],
        other_names: Iterable[str],
    ) -> tuple[Flag, str]:
        """The flag that a word starts with, and the value that is attached to it."""
        return self.find_flag(spelling, other_names), attached

    def split_arguments(
        self, words: Sequence[str], other_names: Iterable[str] = ()
    ) -> Iterator[Argument]:
        if not all(map(_is_text, words)):
            raise InputError("An argument holds a NUL, or bytes that are not UTF-8.")
        start = 0
        while start < len(words):
            if _is_flag(words[start]):
                argument = self._flag_at(words, start, other_names)
            else:
                argument = Argument("model", words[start], [words[start]])
            yield argument
            start += len(argument.words)

    def only_flags(self, words: Sequence[str]) -> list[Argument]:
        arguments = list(self.split_arguments(words))
        if stray := next((each for each in arguments if each.is_positional), None):
            word = redact(stray.words[0])[:60]
            raise InputError(f"{word!r} is neither a flag nor the value of one.")
        return arguments

    def split_positionals(
        self, words: Sequence[str], other_names: Iterable[str] = ()
    ) -> tuple[list[str], list[str]]:
        """The words that belong to no flag, and the rest."""
        positionals: list[str] = []
        flags: list[str] = []
        for argument in self.split_arguments(words, other_names):
            (positionals if argument.is_positional else flags).extend(argument.words)
        return positionals, flags

    def split_models(self, flags: Sequence[str]) -> tuple[list[str], list[str]]:
        """The value of each `--model`, and the other flags."""
        return self._without("model", flags)

    def with_config_file(self, flags: Sequence[str], read: ReadYaml) -> list[str]:
        """Spell out the file of `--config`, ahead of the other flags, which win over it."""
        paths, rest = self._without("config", flags)
        if len(paths) > 1:
            raise InputError(f"--config is given twice, and {self.title} takes one file.")
        return self._config_words(paths[0], read(paths[0])) + rest if paths else rest

    def words_of(self, config: Mapping[Any, Any]) -> list[str]:
        """The flags that a mapping stands for, as in the file of `--config`."""
        words: list[str] = []
        for key, value in config.items():
            flag, start = f"--{key}", len(words)
            if isinstance(value, bool):
                if value:
                    words.append(flag)
                elif self.find_flag(flag).arity == "switch" and self.is_flag_name(f"--no-{key}"):
                    words.append(f"--no-{key}")
            elif isinstance(value, list):
                words += [flag, *map(str, value)] if value else []
            elif isinstance(value, dict):
                words += [flag, json.dumps(value, default=str, skipkeys=True)]
            elif value is None and key == "model":
                raise InputError("`model` is empty.")
            else:
                words += [flag, str(value)]
            if any(argument.is_positional for argument in self.split_arguments(words[start:])):
                is_switch = self.find_flag(flag).arity == "switch"
                expected = "true or false, without quotes" if is_switch else "one value"
                raise InputError(f"`{key}` takes {expected}.")
        return words

    def _without(self, name: str, flags: Sequence[str]) -> tuple[list[str], list[str]]:
        """The values of one flag, and the words of all others."""
        arguments = list(self.split_arguments(flags))
        values = [str(argument.value) for argument in arguments if argument.name == name]
        return values, [word for each in arguments if each.name != name for word in each.words]

    def _config_words(self, path: str, documents: list[Any]) -> list[str]:
        match documents:
            case [dict(config)] if "config" not in config:
                try:
                    return self.words_of(config)
                except InputError as error:
                    raise InputError(f"{path}: {error}") from None
        raise InputError(
            f"{path} should map {self.title} flags to values, as in `tensor-parallel-size: 4`."
        )

    def _flag_at(self, words: Sequence[str], start: int, other_names: Iterable[str]) -> Argument:
        head, equals, attached = words[start].partition("=")
        spelling, *keys = head.split(".")
        flag, given = self.read_head(
            spelling, keys, attached, words[start + 1 : start + 2], other_names
        )
        equals, attached = equals or given, given

        if keys and flag.arity != "json":
            raise InputError(f"--{flag.name} is not a JSON flag, so it has no dotted form.")
        if flag.arity == "switch":
            if equals:
                raise InputError(f"{spelling} is a switch and takes no value.")
            return Argument(flag.name, not flag.negated, [words[start]])

        end = start + 1
        limit = len(words) if flag.arity == "list" else min(end + 1, len(words))
        while not equals and end < limit and not _is_flag(words[end]):
            end += 1
        values = [attached] if equals else list(words[start + 1 : end])
        if not values and flag.arity != "optional":
            raise InputError(f"There is no value after {head[:80]}.")
        self._check_nothing_is_swallowed(spelling, values, is_list=flag.arity == "list")
        single = values[0] if values else True
        value = values if flag.arity == "list" else single
        return Argument(flag.name, value, words[start:end], tuple(keys))

    def _check_nothing_is_swallowed(
        self, spelling: str, values: Sequence[str], *, is_list: bool
    ) -> None:
        """A damaged flag is taken for a value of the one before it, and is silently lost."""
        for place, value in enumerate(values):
            lost = None if re.fullmatch(_PLAIN_VALUE, value) else self._flag_within(value)
            if is_list and place:
                lost = lost or self._stray_in_list(value, is_last=place == len(values) - 1)
                # A number among names is the value of a flag that has gone. A key is never shown.
                if re.fullmatch(_NUMBER, value) and not (
                    re.match(_NUMBER, values[0]) or "key" in spelling
                ):
                    lost = lost or value
            if lost:
                raise InputError(
                    f"{lost[:60]!a} would be taken as a value of {spelling[:60]}. If it is a flag, "
                    "give it plain hyphens and a word of its own."
                )

    def _flag_within(self, value: str) -> str | None:
        value = value.partition("{")[0]  # the text of JSON or of a template may hold anything
        if dashed := re.search(rf"(?<!\w)-?[{_OTHER_DASHES}]++-?[A-Za-z][\w-]*", value):
            return dashed[0]
        candidates = re.findall(r"(?<![\w/.:-])--?[a-z][\w-]*|--[a-z0-9]++[-_][\w-]+", value)
        return next(filter(self.is_flag_name, candidates), None)

    def _stray_in_list(self, value: str, *, is_last: bool) -> str | None:
        """Punctuation, a variable that no shell filled in, or a flag that has lost its dashes."""
        if not re.search(r"\w|\*", value) or re.match(r"\$[({]?[A-Z_]+[)}]?$", value):
            return value
        name = value.partition("=")[0]
        # `model` alone may well be a model's name, but hardly where a value follows it.
        is_telling = "-" in name or "_" in name or not is_last
        return (
            name
            if is_telling and (self.is_flag_name(f"--{name}") or self.is_flag_name(f"-{name}"))
            else None
        )


def own_flags(words: Sequence[str], switches: str, values: str) -> tuple[dict[str, str], list[str]]:
    """The value of each flag that matches one of the two patterns, and the other words."""
    own, rest, remaining = {}, [], iter(words)
    for word in remaining:
        flag, equals, value = word.partition("=")
        name = flag[2:].replace("_", "-") if flag.startswith("--") else None
        if name and re.fullmatch(values, name):
            own[name] = value if equals else next(remaining, "")
        elif not (name and re.fullmatch(switches, name)):
            rest.append(word)
    return own, rest


def _is_text(word: str) -> bool:
    return "\0" not in word and word.encode(errors="replace").decode() == word


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word != "-" and not word[1:].replace(".", "", 1).isdigit()

"""The module names that a quantization config picks out, in every syntax that configs use."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from moemem.errors import InputError

MAX_LOOSE_PATTERNS = 4096  # those that name no one layer are tried on every module
MAX_PATTERN_LENGTH = 4096
MAX_REPEATS = 100_000
REGEX_SECONDS = 2.0

# Checkpoints of one architecture nest the same modules differently. Ours are on the right.
_PREFIXES = {
    "model.language_model.": "model.",
    "language_model.model.": "model.",
    "language_model.lm_head": "lm_head",
    "language_model.backbone.": "model.",
    "thinker.model.": "model.",
    "thinker.lm_head": "lm_head",
    "model.llm.": "model.",
    "backbone.": "model.",
    "layers.": "model.layers.",
    "model.visual": "visual",
    "model.vision_": "vision_",
    "model.multi_modal_": "multi_modal_",
    "model.embed_vision": "embed_vision",
}
_FOREIGN = tuple(_PREFIXES)
_LAYER = re.compile(r"layers\.\d+\.")


class Patterns:
    """Names, `re:` expressions and, if `loose`, substrings and globs too."""

    def __init__(self, patterns: Iterable[str], where: str, *, loose: bool = False) -> None:
        self._where, self._loose = where, loose
        self._names: set[str] = set()
        # Loose patterns, by the layer that they name. Most are substrings, which need no compiling.
        self._substrings: dict[str, list[str]] = defaultdict(list)
        self._globs: dict[str, list[str]] = defaultdict(list)
        self._regexes: list[Any] = []
        self._seconds_left = REGEX_SECONDS
        self._matched: dict[tuple[str, ...], bool] = {}  # so that the time is spent only once
        for pattern in {fold_experts(pattern) for pattern in patterns}:
            self._add(pattern)
        if len(self._regexes + self._substrings[""] + self._globs[""]) > MAX_LOOSE_PATTERNS:
            raise InputError(f"{where} has over {MAX_LOOSE_PATTERNS} patterns that name no layer.")

    def match(self, names: list[str]) -> bool:
        """Whether any of one module's names is picked."""
        if not self._names.isdisjoint(names):
            return True
        if self._loose and self._match_loosely(names):
            return True
        if self._regexes and tuple(names) not in self._matched:
            self._matched[tuple(names)] = self._match_regex(names)
        return self._matched.get(tuple(names), False)

    def _add(self, pattern: str) -> None:
        if len(pattern) > MAX_PATTERN_LENGTH:
            raise InputError(f"{self._where} has an entry over {MAX_PATTERN_LENGTH} characters.")
        if pattern.startswith("re:"):
            self._regexes.append(self._compile(pattern))
            return
        if pattern.startswith(_FOREIGN):
            prefix = next(filter(pattern.startswith, _FOREIGN))
            pattern = _PREFIXES[prefix] + pattern.removeprefix(prefix)
        self._names.add(pattern)
        if not self._loose:
            return
        stem = pattern.removesuffix("*")
        if "*" in stem or "?" in stem or "[" in stem:
            self._globs[_layer_of(pattern)].append(pattern)
        else:
            self._substrings[_layer_of(pattern)].append(stem)

    def _match_loosely(self, names: list[str]) -> bool:
        for layer in {"", _layer_of(names[0])}:
            if any(part in name for part in self._substrings[layer] for name in names):
                return True
            if any(fnmatchcase(name, glob) for glob in self._globs[layer] for name in names):
                return True
        return False

    def _compile(self, pattern: str) -> Any:
        import regex  # unlike `re`, it takes a time limit

        # Compiling unrolls counted repeats, and has no time limit of its own.
        counts = (int(digits[:9]) or 1 for digits in re.findall(r"\{(\d+)", pattern))
        if math.prod(counts) > MAX_REPEATS:
            raise InputError(f"{self._where}: {pattern!r:.80} repeats too often. Use * or +.")
        try:
            return regex.compile(pattern.removeprefix("re:"))
        except (regex.error, RecursionError, OverflowError, ValueError) as error:
            raise InputError(f"{self._where}: {pattern!r:.80} is no regex: {error}.") from None

    def _match_regex(self, names: list[str]) -> bool:
        spellings = [spelling for name in names for spelling in _spellings(name)]
        for expression in self._regexes:
            began = time.process_time()
            try:
                limit = max(self._seconds_left, 0.0)
                if any(expression.match(name, timeout=limit) for name in spellings):
                    return True
            except TimeoutError:
                raise InputError(
                    f"{self._where}: the pattern re:{expression.pattern:.80} takes over "
                    f"{REGEX_SECONDS:g} seconds to match. Remove its nested repeats."
                ) from None
            finally:
                self._seconds_left -= time.process_time() - began
        return False


def fold_experts(pattern: str) -> str:
    """A layer's experts are stored as one, so naming any of their matrices names them all."""
    head, found, _ = pattern.partition(".experts.")
    return f"{head}.experts" if found and not pattern.startswith("re:") else pattern


def _layer_of(name: str) -> str:
    return found[0] if (found := _LAYER.search(name)) else ""


def _spellings(name: str) -> list[str]:
    """A regex cannot be rewritten to our prefixes, so it is tried on the checkpoints' too."""
    return [name] + [
        theirs + name.removeprefix(ours)
        for theirs, ours in _PREFIXES.items()
        if name.startswith(ours)
    ]

"""Read an SGLang start-up log. Its "GB" is GiB."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from moemem.budget.prediction import Figure
from moemem.engines.logged import LoggedError, LoggedStart
from moemem.engines.sglang.flags.catalog import flag_spans, role_of
from moemem.engines.sglang.flags.options import ServerArgs, parse_flags
from moemem.engines.sglang.flags.syntax import words_of
from moemem.engines.sglang.releases import NEWEST, RELEASES
from moemem.errors import InputError
from moemem.launch import Launch
from moemem.redact import redact
from moemem.results.words import Outcome
from moemem.units import GIB

_NUMBER = r"(\d{1,9}(?:\.\d{1,9})?)"
_LONGEST_LINE = 2000  # but for that of the arguments
_ARGUMENTS = re.compile(r"server_args=(?:ServerArgs\(|\{)")
# `name=value` until 0.5.19, and `'name': value` since. Only plain values matter.
_ARGUMENT = re.compile(
    r"""(?<![\w'])'?(\w{1,80})(?:=|': )('[^']{0,4096}'|"[^"]{0,4096}"|[\w.-]{1,80})"""
)
_GRAPHS = re.compile(r"\b(decode|prefill)\W{1,4}(?:\w{1,40}\()?\W?backend\W{1,4}(\w{1,20})")
_RANK = re.compile(r"\[\d{4}-[^\]]{0,80}?((?: [A-Z_]{2,8}\d{1,4}){1,6})\]")
_SUMMARY = re.compile(r"max_total_num_tokens=(\d{1,12}),.*?context_len=(\d{1,12})")
_TOTAL = re.compile(rf"total capacity of {_NUMBER} GiB")
# A line that matches the first pattern adds every size that matches the second to its figure.
_SIZES: tuple[tuple[Figure, str, str], ...] = (
    ("weights", r"Load weight end", rf"mem usage={_NUMBER}"),
    ("kv_cache", r"(KV|Mamba) Cache is allocated", rf"size: {_NUMBER} ?GB"),
    ("graphs", r"Capture .{0,40}(?i:cuda graph) end", rf"mem usage={_NUMBER}"),
)
_FREE = re.compile(rf"Load weight begin\. avail mem={_NUMBER}")
_ERROR = re.compile(r"\b(?:\w*Error|Exception): .*|: error: .*")
_OUT_OF_MEMORY = re.compile(r"out of memory|OutOfMemory|Capture cuda graph failed", re.I)
_NO_ROOM = re.compile(
    r"Not enough (GPU )?memory|leave no GPU memory|leaves no room|too small to serve"
    r"|cannot hold even"
)
_EXPLANATIONS = {
    "loading": "The GPU ran out of memory while the weights were loading.",
    "no_kv_room": "The weights left no room for the pools within --mem-fraction-static.",
    "warm_up": "Too little was left outside --mem-fraction-static for workspaces and CUDA graphs.",
    "under_load": "It started, and then ran out of memory outside --mem-fraction-static.",
    "flags": "SGLang did not take the command's flags.",
    "other": "It stopped for a reason other than GPU memory.",
}
_GAP = "The log has no `server_args` line, so its flags are not known. Give them to audit."


@dataclass
class _Start:
    arguments: dict[str, Any] = field(default_factory=dict)
    sizes: defaultdict[str, Counter[Figure]] = field(default_factory=lambda: defaultdict(Counter))
    tokens: int | None = None
    context: int | None = None
    total_bytes: int | None = None
    error: LoggedError | None = None

    def read(self, line: str) -> None:
        rank = found[1] if (found := _RANK.search(line)) else ""
        if (free := _FREE.search(line)) and "free_at_start" not in self.sizes[rank]:
            self.sizes[rank]["free_at_start"] = _bytes(free[1])
        for figure, sign, size in _SIZES:
            if re.search(sign, line):
                self.sizes[rank][figure] += sum(map(_bytes, re.findall(size, line)))
        if summary := _SUMMARY.search(line):
            self.tokens, self.context = int(summary[1]), int(summary[2])
        if total := _TOTAL.search(line):
            self.total_bytes = _bytes(total[1])
        if (error := _ERROR.search(line)) and (self.error is None or self.error.cause == "other"):
            cause = self._cause(error[0])
            # An error of another kind may be one that it caught, and so went on from.
            if cause != "other" or not (self.tokens or self.error):
                message = redact(error[0].removeprefix(": error: ").strip())[:400]
                self.error = LoggedError(cause, _EXPLANATIONS[cause], message)
        elif summary and self.error and self.error.cause == "other":
            self.error = None

    def _cause(self, message: str) -> str:
        if _NO_ROOM.search(message):
            return "no_kv_room"
        if not _OUT_OF_MEMORY.search(message):
            return "flags" if message.startswith(": error") else "other"
        if self.tokens:
            return "under_load"
        has_pools = any("kv_cache" in sizes for sizes in self.sizes.values())
        return "warm_up" if has_pools else "loading"

    @property
    def outcome(self) -> Outcome:
        return "failed" if self.error else "started" if self.tokens else "unfinished"


def read_log(lines: Iterable[str], where: str, version: str | None) -> LoggedStart:
    start, starts = _Start(), 0
    for line in lines:
        if _ARGUMENTS.search(line, 0, _LONGEST_LINE):
            start, starts = _Start(dict(_arguments(line))), starts + 1
        else:
            start.read(line[:_LONGEST_LINE])
    is_refused = start.error and start.error.cause != "other"
    if not (start.arguments or start.sizes or start.tokens or is_refused):
        raise InputError(
            f"{where} holds no SGLang start-up lines, such as `server_args=` or `Load weight end`. "
            "Give the log from the server's start."
        )
    rank = max(start.sizes, key=lambda each: start.sizes[each]["weights"], default="")
    stage = re.search(r"PP(\d+)", rank)
    guessed = None if version else _release_of(start.arguments)
    gaps = [] if start.arguments else [_GAP]
    if guessed:
        gaps.append(f"SGLang logs no version. Its flags are those of {guessed}.")
    model = start.arguments.get("model-path")
    device = start.arguments.get("device") or "cuda"
    return LoggedStart(
        launch=Launch(
            "sglang",
            model if isinstance(model, str) else None,
            tuple(_flags(start.arguments)),
            version=version or guessed,
            warnings=tuple(gaps),
        ),
        chosen_flags=(),
        quantization_flags=(),
        gpu=None,
        total_bytes=start.total_bytes,
        stage=int(stage[1]) if stage else 0,
        figures=dict(start.sizes[rank]),
        kv_tokens=start.tokens,
        request_tokens=start.context,
        requests=round(start.tokens / start.context, 2) if start.tokens and start.context else None,
        other_platform=None if device == "cuda" else str(device)[:20],
        outcome=start.outcome,
        error=start.error,
        warnings=(f"The log holds {starts} starts, and the last is read.",) if starts > 1 else (),
    )


def _bytes(gib: str) -> int:
    return round(float(gib) * GIB)


def _arguments(line: str) -> Iterator[tuple[str, Any]]:
    for name, text in _ARGUMENT.findall(line):
        if (flag := name.replace("_", "-")) in flag_spans():
            with suppress(ValueError, SyntaxError):
                yield flag, ast.literal_eval(text)
    for phase, backend in _GRAPHS.findall(line):
        yield f"disable-{phase}-cuda-graph", backend == "disabled"


def _release_of(arguments: Mapping[str, Any]) -> str | None:
    """The oldest that has the most of the logged flags, since every flag is logged."""
    spans = [flag_spans()[name] for name in arguments]
    return str(max(RELEASES, key=lambda each: sum(map(each.within, spans)))) if spans else None


def _flags(arguments: Mapping[str, Any]) -> Iterator[str]:
    """Those that touch memory. They are logged after the defaults, and after attention DP."""
    values = {name: value for name, value in arguments.items() if value not in (None, "")}
    is_old = values.get("enable-dp-attention") and values.get("dp-size") != 1
    chunk, replicas = (
        values.get("chunked-prefill-size"),
        values.get("dp-size" if is_old else "attn-dp-size"),
    )
    if isinstance(chunk, int) and isinstance(replicas, int) and chunk > 0:
        values["chunked-prefill-size"] = chunk * replicas
    for name, value in values.items():
        with suppress(InputError):  # a value that only another build takes
            words = words_of({name: value}) if role_of(name) != "harmless" else []
            if name != "model-path" and parse_flags(words, {}, NEWEST) != ServerArgs():
                yield from words

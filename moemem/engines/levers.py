"""Make the levers that an engine offers a search, from that engine's own flags."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from moemem.budget.prediction import Workload
from moemem.engines import Change, Cost, Lever
from moemem.engines.versions import Version
from moemem.launch import Syntax
from moemem.units import counted

# A server with a smaller batch, or with fewer requests at once, is hardly worth running.
LEAST_BATCH, LEAST_REQUESTS = 1024, 8
MOST_STAGES = 8  # of a pipeline that a search proposes
_CONTEXT_STEP = 1024


class LeverMaker(NamedTuple):
    syntax: Syntax

    def flag(
        self, cost: Cost, name: str, values: Sequence[Any], summary: str, is_planned: bool = False
    ) -> Lever:
        """`summary` may have a place for the value."""
        return Lever(
            cost, values, lambda value: self._set(name, value, summary.format(value)), is_planned
        )

    def requests(self, name: str, counts: Sequence[int], noun: str, is_planned: bool) -> Lever:
        """The limit on those that run at once, which the engine calls by this noun."""

        def change(count: int) -> Change:
            return self._set(name, count, f"run {counted(count, noun)} at once")

        return Lever("speed", counts, change, is_planned)

    def context(self, workload: Workload, longest: int) -> Lever:
        """From `longest` down to a typical request."""
        first, shortest = longest // _CONTEXT_STEP * _CONTEXT_STEP, workload.request_tokens(1)
        lengths = range(first, shortest - 1, -_CONTEXT_STEP)
        return self.flag(
            "service", self.syntax.context_flag, lengths, "serve a context of {:,} tokens"
        )

    def text_only(self) -> Lever:
        return self.flag("service", "language-model-only", [True], "leave the vision encoder out")

    def fp8_weights(self) -> Lever:
        summary = "quantize the weights to FP8 while loading"
        return self.flag("service", "quantization", ["fp8"], summary)

    def release(self, cost: Cost, version: Version | None) -> Lever:
        def change(version: Version) -> Change:
            return Change(f"use {self.syntax.title} {version}", version=str(version))

        return Lever(cost, [version] if version else [], change)

    def _set(self, name: str, value: Any, summary: str) -> Change:
        return Change(summary, tuple(self.syntax.words_of({name: value})))

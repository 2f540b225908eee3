"""The public result types, with a file for each command. This is what they have in common."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

import moemem
from moemem.results.words import ENGINE_WORDS

ENGINE_TITLES = {name: words.title for name, words in ENGINE_WORDS.items()}


class Record(BaseModel):
    # Schemas are built on first use, so that a command pays only for the results it returns.
    model_config = ConfigDict(frozen=True, defer_build=True)

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        """A `repr` has the fields that are plain values, and not the tables."""
        for name, value in super().__repr_args__():
            if isinstance(value, str | int | float) and name != "schema_version":
                yield name, value


class Parallelism(Record):
    """The layout, in numbers."""

    tp: int
    dp: int
    pp: int
    expert_parallel: bool


class Result(Record):
    schema_version: Literal[1] = 1
    engine: str = "vllm"  # results that were stored without this key are all vLLM's
    warnings: tuple[str, ...] = ()

    @property
    def engine_title(self) -> str:
        return ENGINE_TITLES[self.engine]

    @property
    def exit_status(self) -> int:
        return 0

    def _repr_markdown_(self) -> str:
        """What a notebook shows. It calls the public function, since reports lie above results."""
        return moemem.render(self, "markdown")

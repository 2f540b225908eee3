"""Typed access to a Hugging Face config, with errors that name the file and the field."""

from collections.abc import Mapping
from typing import Any, NoReturn

from moemem.errors import InputError

MAX_LAYERS = 4096
MAX_EXPERTS = 65_536
MAX_SIZE = 2**40


class Config:
    """Where a method takes several names, they are aliases: the first with a value is read."""

    def __init__(self, values: Mapping[str, Any], where: str, path: str = "") -> None:
        self.values, self.where, self._path = values, where, path

    def has(self, name: str) -> bool:
        return self.values.get(name) is not None

    def fail(self, name: str, wanted: str) -> NoReturn:
        found = f"is {self.values[name]!r:.60}" if self.has(name) else "is missing"
        raise InputError(f"{self.where}: {self._path}{name} {found}; it must be {wanted}.")

    def size(self, *names: str, default: int | None = None, most: int = MAX_SIZE) -> int:
        """A positive whole number."""
        name = self._pick(names)
        if default is not None and not self.has(name):
            return default
        return self._whole(name, self.values.get(name), 1, most)

    def count(self, *names: str, default: int = 0, most: int = MAX_SIZE) -> int:
        """A whole number for which 0 means none."""
        name = self._pick(names)
        return self._whole(name, self.values[name], 0, most) if self.has(name) else default

    def layer_count(self, *names: str) -> int:
        return self.size(*(names or ("num_hidden_layers",)), most=MAX_LAYERS)

    def factor(self, name: str, default: float | None = None) -> float:
        if default is not None and not self.has(name):
            return default
        value = _as_number(self.values.get(name))
        if value is None or not 0 < value <= 2**20:
            self.fail(name, "a positive number")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        if not self.has(name):
            return default
        truth = _TRUTH.get(str(self.values[name]).strip().lower())
        return self.fail(name, "true or false") if truth is None else truth

    def text(self, *names: str, default: str | None = None) -> str:
        name = self._pick(names)
        value = self.values[name] if self.has(name) else default
        return value if isinstance(value, str) else self.fail(name, "a string")

    def texts(self, *names: str) -> list[str]:
        name = self._pick(names)
        items = self.items(name)
        if not all(isinstance(item, str) for item in items):
            self.fail(name, "a list of strings")
        return items

    def counts(self, name: str) -> list[int]:
        return [self._whole(name, item, 0, MAX_SIZE) for item in self.items(name)]

    def counts_by_layer(self, name: str, layers: int) -> list[int]:
        """A list with an entry for each layer, or one number for all."""
        if not isinstance(self.values.get(name), list):
            return [self._whole(name, self.values.get(name), 0, MAX_SIZE)] * layers
        if len(counts := self.counts(name)) < layers:
            self.fail(name, f"a list with an entry for each of the {layers} layers")
        return counts[:layers]

    def kinds_by_layer(self, name: str, layers: int, known: Mapping[str, Any]) -> list[Any]:
        """Look each layer's entry up. The list, or a string of letters, may run on past them."""
        value = self.values.get(name)
        kinds = list(value) if isinstance(value, str) else self.texts(name)
        if len(kinds) < layers or not known.keys() >= set(kinds[:layers]):
            self.fail(name, f"one of {', '.join(known)} for each of the {layers} layers")
        return [known[kind] for kind in kinds[:layers]]

    def items(self, name: str) -> list[Any]:
        value = self.values[name] if self.has(name) else []
        return value if isinstance(value, list) else self.fail(name, "a list")

    def section(self, *names: str) -> "Config":
        """A nested object; an empty one where there is none."""
        name = self._pick(names)
        return self._nested(name, name, self.values[name] if self.has(name) else {})

    def sections(self, name: str) -> list["Config"]:
        return [self._nested(name, f"{name}[{i}]", item) for i, item in enumerate(self.items(name))]

    def with_defaults(self, **defaults: Any) -> "Config":
        """For fields that a published config leaves to its class in transformers."""
        return Config({**defaults, **self.values}, self.where, self._path)

    def replacing(self, **changes: Any) -> "Config":
        return Config({**self.values, **changes}, self.where, self._path)

    def renaming(self, **theirs: str) -> "Config":
        """Give the family's own spelling of a field, on the right, its common name too."""
        return self.replacing(
            **{new: self.values[old] for new, old in theirs.items() if self.has(old)}
        )

    def _nested(self, name: str, step: str, value: Any) -> "Config":
        if not isinstance(value, Mapping):
            self.fail(name, "made of JSON objects")
        return Config(value, self.where, f"{self._path}{step}.")

    def _pick(self, names: tuple[str, ...]) -> str:
        return next(filter(self.has, names), names[0])

    def _whole(self, name: str, value: Any, least: int, most: int) -> int:
        number = _as_number(value)
        if number is None or not least <= number <= most or number % 1:
            self.fail(name, f"a whole number from {least} to {most:,}")
        return int(number)


_TRUTH = {"true": True, "1": True, "false": False, "0": False}


def _as_number(value: Any) -> float | None:
    if isinstance(value, bool):
        return None
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None

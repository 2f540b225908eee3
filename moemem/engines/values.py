"""Read the value of any engine's flag. Each reader raises ValueError with what it expected."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import field, fields
from typing import Any, TypeVar

from moemem.errors import InputError
from moemem.redact import redact
from moemem.units import read_integer

T = TypeVar("T")
MAX_JSON_DEPTH = 32


class GivenFlags(dict[str, Any]):
    """Values by flag name. A key of a JSON flag is there as `name.key`, a variable as itself."""

    def read(self, reader: Callable[[Any], T], *names: str) -> T | None:
        """The first of these that was given, or None."""
        # The word None means "not given", except in the sizes of a layout.
        absent = (None,) if reader is ranks else (None, "None")
        name = next((name for name in names if self.get(name) not in absent), None)
        if name is None:
            return None
        if self[name] == "":
            raise InputError(f"The value of {label(name)} is empty. Is a shell variable unset?")
        try:
            return reader(self[name])
        except ValueError as expected:
            # JSON may hold a credential, so it is not repeated.
            shown = "" if "{" in str(self[name]) else f" {redact(str(self[name]))[:60]!r}"
            raise InputError(f"Bad value{shown} for {label(name)}: expected {expected}") from None

    def fields_of(self, record: Any) -> Iterator[tuple[str, Any]]:
        """The name and value of each `flag_field` of a dataclass that was given."""
        for each in (each for each in fields(record) if each.metadata):
            names = each.name.replace("_", "-"), *each.metadata["other_names"]
            if (value := self.read(each.metadata["reader"], *names)) is not None:
                yield each.name, value


def flag_field(reader: Callable[[Any], Any], *other_names: str, **keywords: Any) -> Any:
    """Read from the flag of its own name, or else from an older flag, a JSON key or a variable."""
    metadata = {"reader": reader, "other_names": other_names}
    return field(**(keywords or {"default": None}), metadata=metadata)


def label(name: str) -> str:
    return name if name.isupper() else f"--{name}"


def whole(low: int, high: int, *, suffixes: bool = False) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        number = read_integer(str(value).strip(), suffixes)
        if number is None or not low <= number <= high:
            examples = ", such as 8192, 32k (32,000) or 32K (32,768)" if suffixes else ""
            raise ValueError(f"a whole number from {low:,} to {high:,}{examples}.")
        return number

    return read


ranks = whole(1, 4096)
count = whole(1, 2**24)
count_or_zero = whole(0, 2**24)


def fraction(value: Any) -> float:
    with suppress(ValueError):
        if 0 < (number := float(value)) <= 1:
            return number
    raise ValueError("a fraction above 0 and at most 1, such as 0.9.")


def counts(value: Any) -> tuple[int, ...]:
    if not isinstance(value, list):
        raise ValueError("a list of whole numbers.")
    return tuple(sorted({count(item) for item in value}))


def json_object(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except RecursionError:
            raise ValueError(f"JSON nested at most {MAX_JSON_DEPTH} deep.") from None
        except ValueError as error:
            raise ValueError(f"a JSON object in single quotes ({error}).") from None
    if not isinstance(value, dict):
        raise ValueError("a JSON object.")
    if _is_deeper(value, MAX_JSON_DEPTH):
        raise ValueError(f"JSON nested at most {MAX_JSON_DEPTH} deep.")
    return value


def _is_deeper(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_is_deeper(child, depth - 1) for child in children)

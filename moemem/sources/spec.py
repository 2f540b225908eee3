"""moemem's own model file: an architecture, its size-bearing fields and its quantization.

Field names are those of the architecture's Hugging Face config, so that `verify` can hand them to
the other side's model code. Repetition is folded: see docs/models.md.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from moemem.errors import InputError, UnsupportedError, did_you_mean
from moemem.files import read_text
from moemem.model.config import Config
from moemem.sources.bundled import bundled_specs

MARK = "moemem_spec"
VERSION = 1
MAX_UNFOLDED = 1_000_000
_MOST_COMPARED = 200
_KEYS = {MARK, "id", "architecture", "dimensions", "quantization"}
_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")
NAME_LISTS = ("ignore", "ignored_layers", "modules_to_not_convert", "exclude_modules", "targets")


def config_from_spec(spec: Config) -> dict[str, Any]:
    if spec.size(MARK) > VERSION:
        raise UnsupportedError(f"{spec.where} is a spec of a newer format. Upgrade moemem.")
    if unknown := sorted(spec.values.keys() - _KEYS):
        raise InputError(f"{spec.where}: {unknown[0]!r:.60} is no key of a spec: {sorted(_KEYS)}.")
    unfold = _Unfolder(spec.where)
    config: dict[str, Any] = unfold(spec.section("dimensions").values)
    if spec.has("quantization"):
        stored = config["quantization_config"] = unfold(spec.section("quantization").values)
        if stored.keys() == {"quantization"}:  # in a spec, ModelOpt's layout is mark enough
            stored["producer"] = {"name": "modelopt"}
    return config | {"architectures": [spec.text("architecture")]}


def likely_misspellings(spec: Mapping[str, Any]) -> Iterator[str]:
    """A field that is left out takes its default, so a slip of the pen would pass unseen."""
    known = set()
    for path in bundled_specs().values():
        if spec["architecture"] in (text := read_text(path)):
            known |= set(_field_paths(json.loads(text)["dimensions"]))
    own = set(_field_paths(spec.get("dimensions") or {}))
    for field in sorted(own - known)[:_MOST_COMPARED]:
        if hint := did_you_mean(field, known - own):
            yield f"No bundled {spec['architecture']} has the field {field!r:.60}.{hint}"


def _field_paths(fields: Mapping[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        if name.endswith("_config") and isinstance(value, Mapping):
            yield from (f"{name}.{inner}" for inner in value)
        yield name


class _Unfolder:
    def __init__(self, where: str) -> None:
        self._where, self._room = where, MAX_UNFOLDED

    def __call__(self, value: Any, key: str = "") -> Any:
        self._spend(1)
        if isinstance(value, dict) and key == "quantized_layers":
            return self._layers(value)
        if isinstance(value, dict):
            return {name: self(item, name) for name, item in value.items()}
        if not isinstance(value, list):
            return value
        items: list[Any] = []
        for item in value:
            if isinstance(item, dict) and item.keys() == {"repeat", "of"}:
                run = Config(item, self._where, f"{key}.")
                for _ in range(run.size("repeat", most=MAX_UNFOLDED)):
                    items += self(run.items("of"))
            else:
                is_name = key in NAME_LISTS and isinstance(item, str)
                items += self._names(item) if is_name else [self(item)]
        return items

    def _layers(self, entries: dict[str, Any]) -> dict[str, Any]:
        """The hundreds of modules that one entry names share its settings, unfolded once."""
        layers: dict[str, Any] = {}
        for pattern, settings in entries.items():
            names, room = self._names(pattern), self._room
            layers |= dict.fromkeys(names, self(settings, pattern))
            self._spend((room - self._room) * (len(names) - 1))
        return layers

    def _names(self, name: str) -> list[str]:
        found = None if name.startswith("re:") else _RANGE.search(name)
        if not found:
            return [name]
        numbers = range(int(found[1]), int(found[2]) + 1)
        self._spend(len(numbers) * (1 + len(name) // 256))
        return [f"{name[: found.start()]}{number}{name[found.end() :]}" for number in numbers]

    def _spend(self, values: int) -> None:
        self._room -= values
        if self._room < 0:
            raise InputError(f"{self._where} unfolds to more than {MAX_UNFOLDED:,} values.")

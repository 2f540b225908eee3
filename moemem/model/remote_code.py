"""The fields by which a config asks for code from the Hub."""

from collections.abc import Mapping
from typing import Any


def without_remote_code(config: Mapping[str, Any]) -> dict[str, Any]:
    """`auto_map` names a model's own classes, and `attn_implementation` may name a Hub kernel."""
    return {
        key: without_remote_code(value) if isinstance(value, Mapping) else value
        for key, value in config.items()
        if key != "auto_map" and "_implementation" not in key
    }

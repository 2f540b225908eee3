"""Everything that vLLM decides. This module is an `Engine`."""

from typing import TYPE_CHECKING

from moemem.engines import imported_on_use
from moemem.engines.vllm.deployment import deploy
from moemem.engines.vllm.flags.syntax import syntax

__all__ = [
    "deploy",
    "layouts",
    "levers",
    "max_model_len",
    "predict",
    "rank_weights",
    "read_log",
    "syntax",
]

if TYPE_CHECKING:
    from moemem.engines.vllm.changes import levers
    from moemem.engines.vllm.layout_choices import layouts
    from moemem.engines.vllm.log import read_log
    from moemem.engines.vllm.memory.predict import predict
    from moemem.engines.vllm.settings import max_model_len
    from moemem.engines.vllm.weights.rank import rank_weights
else:
    __getattr__ = imported_on_use(
        __name__,
        layouts="layout_choices",
        levers="changes",
        max_model_len="settings",
        predict="memory.predict",
        rank_weights="weights.rank",
        read_log="log",
    )

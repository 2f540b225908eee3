"""Everything that SGLang decides. This module is an `Engine`."""

from typing import TYPE_CHECKING

from moemem.engines import imported_on_use
from moemem.engines.sglang.flags.syntax import syntax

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
    from moemem.engines.sglang.changes import layouts, levers
    from moemem.engines.sglang.deployment import deploy
    from moemem.engines.sglang.log import read_log
    from moemem.engines.sglang.memory.predict import predict
    from moemem.engines.sglang.settings import max_model_len
    from moemem.engines.sglang.weights.rank import rank_weights
else:
    __getattr__ = imported_on_use(
        __name__,
        deploy="deployment",
        layouts="changes",
        levers="changes",
        max_model_len="settings",
        predict="memory.predict",
        rank_weights="weights.rank",
        read_log="log",
    )

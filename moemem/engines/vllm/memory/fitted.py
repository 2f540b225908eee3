"""The budget's fitted constants. scripts/fit_constants.py says what each means, and fits it."""

from functools import cache
from typing import NamedTuple

from moemem.budget.fitted import Constant
from moemem.data import bundled_toml


class Constants(NamedTuple):
    context_bytes: Constant
    cublas_bytes: Constant
    communicator_bytes: Constant
    loading_slack_bytes: Constant
    repacked_layer_bytes: Constant
    eager_scale: Constant
    compiled_scale: Constant
    encoder_scale: Constant
    reservation_scale: Constant
    graph_layer_bytes: Constant
    graph_fork_bytes: Constant
    graph_nccl_bytes: Constant
    draft_graph_bytes: Constant
    graph_estimate_share: Constant
    sm100_first_capture_bytes: Constant
    sparse_first_capture_bytes: Constant
    graph_capture_ratio: Constant
    runtime_peak_bytes: Constant
    runtime_consumed_bytes: Constant
    runtime_after_warm_up_bytes: Constant
    nvlink_buffer_bytes: Constant
    pcie_buffer_bytes: Constant
    host_growth_bytes: Constant


@cache
def fitted_constants() -> Constants:
    entries = bundled_toml("vllm/fitted/constants").items()
    return Constants(**{name: Constant(c["value"], c["low"], c["high"]) for name, c in entries})

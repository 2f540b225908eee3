"""Run one rank of a vLLM deployment in this process, with stand-ins for the other ranks."""

import sys
from contextlib import suppress
from importlib import import_module
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from vllm.distributed import parallel_state
from vllm.distributed.device_communicators import flashinfer_all_reduce, pynccl
from vllm.distributed.device_communicators.shm_broadcast import MessageQueue
from vllm.v1.executor.uniproc_executor import UniProcExecutor

from moemem.measure import echo
from moemem.measure.vllm.probes import all2all_backend
from moemem.measure.vllm.worker import CountingWorker

_ALL_GATHER = ("allgather_reducescatter", "naive")
_LAMPORT_MODULES = [  # it has moved
    f"vllm.model_executor.layers.{package}.lamport_workspace"
    for package in ("mamba", "minimax_rms_norm")
]


def stand_in_for_peers(config: Any, rank: int) -> type:
    """Make the engine's config that of `rank`, and return the executor that runs it alone."""
    parallel = config.parallel_config
    world_size = parallel.world_size
    replica, rank_in_replica = divmod(rank, world_size)
    _choose_replica(config, replica)
    _refuse_what_needs_peers(config)
    parallel.disable_custom_all_reduce = True
    parallel.worker_cls = f"{__name__}.{LoneWorker.__name__}"
    replicas = parallel.data_parallel_size
    echo.start_lone_rank(rank % (replicas * world_size), replicas * world_size)
    _cut_links()

    class LoneExecutor(UniProcExecutor):  # type: ignore[misc]
        def _distributed_args(self) -> tuple[str, int, int]:
            return "env://", rank_in_replica, 0  # the last is the card's index

        def collective_rpc(self, *args: Any, **kwargs: Any) -> Any:
            """The engine expects an answer from every worker."""
            answers = super().collective_rpc(*args, **kwargs)
            return answers * world_size if isinstance(answers, list) else answers

    return LoneExecutor


def _refuse_what_needs_peers(config: Any) -> None:
    """Their kernels wait on the GPU for a peer's answer, which would never come."""
    parallel = config.parallel_config
    if (backend := all2all_backend(config)) and backend not in _ALL_GATHER:
        raise ValueError(
            f"The {backend} all-to-all needs real peers. "
            f"One card can check --all2all-backend {_ALL_GATHER[0]}."
        )
    if parallel.decode_context_parallel_size * parallel.prefill_context_parallel_size > 1:
        raise ValueError("Context parallelism needs real peers.")


def _choose_replica(config: Any, replica: int) -> None:
    """As vLLM's run_engine_core does. The replicas of a dense model know nothing of each other."""
    parallel = config.parallel_config
    parallel.data_parallel_rank_local = 0
    parallel.data_parallel_index = replica
    if config.model_config.is_moe:
        parallel.data_parallel_rank = replica
    else:
        parallel.data_parallel_size = parallel.data_parallel_size_local = 1
        parallel.data_parallel_rank = 0


def _cut_links() -> None:
    def on_this_node(group: Any, source_rank: int = 0) -> list[bool]:
        return [True] * dist.get_world_size(group)

    def cpu_all_reduce(coordinator: Any, tensor: torch.Tensor) -> torch.Tensor:
        echo.all_reduce(tensor, group=coordinator.cpu_group)
        return tensor

    # Many modules have imported this function by name.
    original = parallel_state.in_the_same_node_as
    for name, module in list(sys.modules.items()):
        if name.startswith("vllm.") and vars(module).get("in_the_same_node_as") is original:
            vars(module)["in_the_same_node_as"] = on_this_node
    parallel_state.GroupCoordinator.cpu_all_reduce_ = cpu_all_reduce
    pynccl.PyNcclCommunicator = echo.EchoCommunicator
    MessageQueue.create_from_process_group = lambda *_, **__: None
    # Without this workspace vLLM leaves the all-reduce unfused, as it does without an NVSwitch.
    flashinfer_all_reduce._create_workspace = lambda *_, **__: None
    # MiniMax's norms would each try to map their peers' memory, and each failure leaks a buffer.
    for name in _LAMPORT_MODULES:
        with suppress(ModuleNotFoundError):
            vars(import_module(name))["get_allreduce_workspace"] = lambda *_, **__: None


class LoneWorker(CountingWorker):
    def execute_model(self, scheduler_output: Any) -> Any:
        """In warm-up steps, the stage before this one sends hidden states of zeros."""

        def receive(**_: Any) -> tuple[dict[str, torch.Tensor], list[Any], list[Any]]:
            # A small step is padded to the size of a CUDA graph.
            padded = self.compilation_config.max_cudagraph_capture_size or 0
            tokens = max(scheduler_output.total_num_scheduled_tokens, padded)
            buffers = self.model_runner.intermediate_tensors.tensors
            return {name: torch.zeros_like(rows[:tokens]) for name, rows in buffers.items()}, [], []

        with mock.patch.object(parallel_state.get_pp_group(), "irecv_tensor_dict", receive):
            return super().execute_model(scheduler_output)

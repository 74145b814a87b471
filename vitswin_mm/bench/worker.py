"""One contestant in a process of its own, with its own memory and an empty kernel cache."""

import gc
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import torch
from mmengine.logging import MMLogger

from .backbone_steps import COMPILED, BackboneSteps
from .cases import WHOLE_MODELS, Case
from .whole_steps import WholeSteps

WARM_UP_PASSES = 5  # enough for each size to be recorded as a CUDA graph
ROUNDS = 3


@dataclass
class Measurement:
    seconds: float  # for each step
    first_call_seconds: float
    peak_bytes: int  # on a CPU, what the forward pass keeps for the backward pass


class Worker:
    """`result` gives the answer to the last request, or as text why there is none."""

    def __init__(self, contestant: str, first: Case, device: str, seconds: float) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, child = context.Pipe()
        self._cache = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        arguments = (child, self._cache.name, contestant, first, device, seconds)
        self._process = context.Process(target=_serve, args=arguments)
        self._process.start()
        child.close()

    def measure(self, case: Case, timeout: float) -> Measurement | str:
        self._connection.send(case)
        return self.result(timeout)

    def result(self, timeout: float) -> Any:
        if not self._connection.poll(max(timeout, 0)):
            self.close()
            return "timed out"
        try:
            return self._connection.recv()
        except EOFError:
            return "its process died"

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._cache.cleanup()


def _serve(
    connection: Connection, cache: str, contestant: str, first: Case, device: str, seconds: float
) -> None:
    os.environ.update(TRITON_CACHE_DIR=cache, TORCHINDUCTOR_CACHE_DIR=cache)
    MMLogger.get_instance("bench", log_level="ERROR")
    torch.manual_seed(0)
    try:
        timer = _Timer(contestant, first, torch.device(device))
    except Exception as error:
        connection.send(_describe(error))
        return
    connection.send(None)
    while True:
        case = connection.recv()
        try:
            connection.send(timer.measure(case, seconds))
        except Exception as error:
            connection.send(_describe(error))
        timer.release()


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).partition(os.linesep)[0][:120]}"


class _Timer:
    def __init__(self, contestant: str, first: Case, device: torch.device) -> None:
        self.on_gpu = device.type == "cuda"
        self.records = self.on_gpu and contestant == "ours"
        kind = WholeSteps if first.model in WHOLE_MODELS else BackboneSteps
        self.subject = kind(first.model, contestant, device)
        steps = self.subject.steps(first)
        self.first_calls = {first: self._time(steps if COMPILED in contestant else steps[:1])}
        self.subject.check()
        self.release()

    def measure(self, case: Case, seconds: float) -> Measurement:
        steps = self.subject.steps(case)
        first_call = self.first_calls.get(case) or self._time(steps[:1])
        self._time(steps * (WARM_UP_PASSES if self.records else 1))
        if self.on_gpu:
            torch.cuda.reset_peak_memory_stats()
        repeats = max(round(seconds / ROUNDS / self._time(steps)), 1)
        # The host runs ahead within a round, as it does in training.
        rounds = [self._time(steps * repeats) / (repeats * len(steps)) for _ in range(ROUNDS)]
        peak = _peak_gpu_bytes() if self.on_gpu else max(map(_kept_bytes, steps))
        return Measurement(statistics.median(rounds), first_call, peak)

    def release(self) -> None:
        self.subject.release()
        gc.collect()
        torch.cuda.empty_cache()

    def _time(self, steps: list[Callable[[], None]]) -> float:
        start = time.perf_counter()
        for step in steps:
            step()
        if self.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter() - start


def _peak_gpu_bytes() -> int:
    """torch's peak, and the rest of what CUDA graphs hold, which that leaves out."""
    pooled = (s for s in torch.cuda.memory_snapshot() if tuple(s["segment_pool_id"]) != (0, 0))
    idle = sum(segment["total_size"] - segment["allocated_size"] for segment in pooled)
    return torch.cuda.max_memory_allocated() + idle


def _kept_bytes(step: Callable[[], None]) -> int:
    kept = {}

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        if not isinstance(tensor._base if tensor._is_view() else tensor, torch.nn.Parameter):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        step()
    return sum(kept.values())

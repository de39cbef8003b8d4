"""The step on a GPU, where launching kernels takes longer than running them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from dash_ray.engine.exchange import Exchange
from dash_ray.engine.step import Stepper
from dash_ray.methods.base import Batch, Method, Rounds
from dash_ray.methods.learner import Learner

WARM_UP_STEPS = 3  # compilation and cuDNN's choice of kernels must be over before a capture


class Segment(NamedTuple):
    """The work between two exchanges. These stay outside, so no collective is ever captured."""

    graph: torch.cuda.CUDAGraph
    messages: list[Tensor]
    everyone: Tensor | None


@cache
def _stream(learner: int) -> torch.cuda.Stream:
    # Kept between trials, as the allocator and cuBLAS hold memory for every stream they meet.
    return torch.cuda.Stream()


class GraphStepper(Stepper):
    """Runs each learner on its own stream, and replays routine steps as CUDA graphs."""

    def __init__(self, method: Method, learners: Sequence[Learner], exchange: Exchange) -> None:
        super().__init__(method, learners, exchange)
        self._generator = torch.cuda.default_generators[torch.cuda.current_device()]
        self._draws_random_numbers = False
        self._routine_steps = 0
        self._inputs: list[Batch] = []
        self.segments: list[Segment] = []

    def _run(self, step: int, batches: Sequence[Batch]) -> None:
        routine = self.method.is_routine(step)
        self._routine_steps += routine
        if not routine and torch.cuda.mem_get_info()[0] < torch.cuda.memory_reserved():
            self.segments = []  # an eager step may need the graphs' memory; they are captured anew
        # A graph cannot reseed between learners, and results must not depend on placement.
        if not routine or self._routine_steps <= WARM_UP_STEPS or self._draws_random_numbers:
            return super()._run(step, batches)
        if not self.segments:
            self._capture(batches)
        torch._foreach_copy_([b.pixels for b in self._inputs], [b.pixels for b in batches])
        torch._foreach_copy_([b.labels for b in self._inputs], [b.labels for b in batches])
        for graph, messages, everyone in self.segments:
            graph.replay()
            if everyone is not None:
                everyone.copy_(self.exchange(messages))

    def _capture(self, batches: Sequence[Batch]) -> None:
        """Record a step without running it."""
        self._inputs = [Batch(b.pixels.clone(), b.labels.clone()) for b in batches]
        steps = [self._rounds(*pair) for pair in zip(self.learners, self._inputs, strict=True)]
        pool, everyone = torch.cuda.graph_pool_handle(), None
        while everyone is not None or not self.segments:
            graph = torch.cuda.CUDAGraph()
            # thread_local, because NCCL's watchdog thread keeps querying the device.
            with torch.cuda.graph(graph, pool=pool, capture_error_mode="thread_local"):
                messages = [message.detach() for message in self._advance(steps, everyone)]
            everyone = None
            if messages:
                everyone = messages[0].new_empty((self.exchange.learners, *messages[0].shape))
            self.segments.append(Segment(graph, messages, everyone))

    def _advance(self, steps: Sequence[Rounds], everyone: Tensor | None) -> list[Tensor]:
        # Streams part and meet around every round, so a tensor that passes between them is safe.
        main, streams = torch.cuda.current_stream(), [_stream(x.index) for x in self.learners]
        for stream in streams:
            stream.wait_stream(main)
        try:
            return super()._advance(steps, everyone)
        finally:  # or a capture would report the open streams, and hide the real error
            for stream in streams:
                main.wait_stream(stream)

    @contextmanager
    def _turn(self, learner: Learner) -> Iterator[None]:
        with torch.cuda.stream(_stream(learner.index)):
            yield
        if not torch.cuda.is_current_stream_capturing():
            # Reseeding sets the offset to zero, and only a draw moves it.
            self._draws_random_numbers |= self._generator.get_offset() > 0

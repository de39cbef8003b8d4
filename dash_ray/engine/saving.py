"""Saving a run in the background while the next epoch trains, and picking it up again."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from dash_ray.engine.exchange import Exchange
from dash_ray.engine.job import Job
from dash_ray.errors import UserError
from dash_ray.methods.learner import Learner
from dash_ray.results import tensors
from dash_ray.results.checkpoints import Checkpoints
from dash_ray.results.events import EventFile
from dash_ray.results.folder import HISTORY
from dash_ray.results.run import Epoch
from dash_ray.results.tensors import Tensors

_writer = ThreadPoolExecutor(1, thread_name_prefix="checkpoints")


class Saver:
    """Each worker saves its own learners; the first also keeps the history and the events."""

    def __init__(self, job: Job, exchange: Exchange) -> None:
        self._run, self._objective, self._exchange = job.run, job.objective, exchange
        self._checkpoints = Checkpoints(job.run, exchange.learners)
        self._events = EventFile(job.run)
        self._pending: Future[None] | None = None

    def stored_history(self) -> list[Epoch]:
        """The epochs up to the last complete checkpoint, the same on every worker."""
        history: list[Epoch] = []
        if self._exchange.rank == 0:
            latest = self._checkpoints.latest()
            self._checkpoints.drop_unfinished(latest)
            history = (self._run.read_json(HISTORY) or [])[:latest]
            if len(history) < latest:
                raise UserError(f"{self._run / HISTORY} is missing or cut short. Restore it.")
            for epoch in history:
                self._events.add_epoch(epoch, self._objective)
        return self._exchange.objects([history] * len(self._exchange.local))[0]

    def restore(self, learner: Learner, epoch: int) -> None:
        content = self._checkpoints.read(epoch, learner.index)
        groups = tensors.decode(content, f"The checkpoint of epoch {epoch} in {self._run}")
        for name, targets in _state(learner).items():
            tensors.copy_into(targets, groups.get(name, {}))
        learner.kept = [
            {name: tensor.to(learner.weights.device) for name, tensor in state.items()}
            for state in tensors.kept_states(groups)
        ]

    def save(self, learners: Sequence[Learner], history: list[Epoch]) -> None:
        self.wait()
        states = {learner.index: tensors.on_host(_state(learner)) for learner in learners}
        self._pending = _writer.submit(self._write, states, list(history))

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()

    def tidy(self) -> None:
        """Once every worker has saved the last epoch, only that one is needed."""
        self._checkpoints.drop_superseded(range(self._exchange.learners))

    def _write(self, states: dict[int, Tensors], history: list[Epoch]) -> None:
        if self._exchange.rank == 0:
            # Before the weights, so that the history is never behind a complete checkpoint.
            self._run.write_json(HISTORY, history)
            self._events.add_epoch(history[-1], self._objective)
            self._events.save()
        for index, state in states.items():
            self._checkpoints.write(len(history), index, tensors.encode(state))
        self._checkpoints.drop_superseded(states)


def _state(learner: Learner) -> dict[str, Tensors]:
    return {
        "network": learner.network.state_dict(),
        "optimizer": learner.optimizer.state,
        "method": learner.state,
        **{f"kept{i}": state for i, state in enumerate(learner.kept)},
    }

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
from dash_ray.storage import Folder

_writer = ThreadPoolExecutor(1, thread_name_prefix="checkpoints")


class Saver:
    """Each worker saves its own learners; the first also keeps the history and the events."""

    def __init__(self, job: Job, exchange: Exchange) -> None:
        self._run, self._objective, self._exchange = job.run, job.objective, exchange
        self._checkpoints = Checkpoints(job.run, exchange.learners)
        self._shared = job.shared and Checkpoints(job.shared, exchange.learners)
        self._shared_epochs = job.config.plain_epochs
        self._events = EventFile(job.run)
        self._pending: Future[None] | None = None

    def stored_history(self) -> list[Epoch]:
        """The epochs up to the last complete checkpoint, the same on every worker.

        A job that has none takes the shared epochs, if another has trained them.
        """
        history: list[Epoch] = []
        if self._exchange.rank == 0:
            latest = self._checkpoints.latest()
            self._checkpoints.drop_unfinished(latest)
            history = _history(self._run, latest)
            if not history and self._shared:
                taken = _history(self._shared.run, self._shared.latest())
                history = [epoch | {"shared": True} for epoch in taken]
            for epoch in history:
                self._events.add_epoch(epoch, self._objective)
        return self._exchange.objects([history] * len(self._exchange.local))[0]

    def restore(self, learner: Learner, last: Epoch) -> None:
        source, state = self._checkpoints, _state(learner)
        if self._shared and last.get("shared"):
            source = self._shared
            del state["method"]  # untouched so far, and set up from the other job's settings
        content = source.read(last["epoch"], learner.index)
        groups = tensors.decode(content, f"The checkpoint of epoch {last['epoch']} in {source.run}")
        for name, targets in state.items():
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
        places = [self._checkpoints]
        if self._shared and len(history) == self._shared_epochs and not self._shared.latest():
            # Learners are independent so far, so two jobs that write at once spoil nothing.
            places.insert(0, self._shared)
        if self._exchange.rank == 0:
            # Before the weights, so that the history is never behind a complete checkpoint.
            for place in places:
                place.run.write_json(HISTORY, history)
            self._events.add_epoch(history[-1], self._objective)
            self._events.save()
        for index, state in states.items():
            content = tensors.encode(state)
            for place in places:
                place.write(len(history), index, content)
        self._checkpoints.drop_superseded(states)


def _history(run: Folder, epochs: int) -> list[Epoch]:
    history = (run.read_json(HISTORY) or [])[:epochs]
    if len(history) < epochs:
        raise UserError(f"{run / HISTORY} is missing or cut short. Restore it.")
    return history


def _state(learner: Learner) -> dict[str, Tensors]:
    return {
        "network": learner.network.state_dict(),
        "optimizer": learner.optimizer.state,
        "method": learner.state,
        **{f"kept{i}": state for i, state in enumerate(learner.kept)},
    }

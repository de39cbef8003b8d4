"""A Ray Train worker group that stays alive from job to job."""

import threading
from functools import partial
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.callback import ControllerCallback
from ray.train.v2._internal.execution.controller.state import RestartingState
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from dash_ray.cluster.capacity import Capacity
from dash_ray.engine.job import KEEP_FREED_MEMORY
from dash_ray.errors import UserError


class Group:
    def __init__(
        self,
        number: int,
        size: int,
        capacity: Capacity,
        board: Any,
        scratch: str,
        environment: dict[str, str],
    ) -> None:
        self.number, self.size, self._board = number, size, board
        trainer = _LeanTrainer(
            partial(_serve, board, number, capacity.on_gpu, capacity.threads),
            backend_config=_OwnCollectives(),
            scaling_config=ScalingConfig(
                num_workers=size,
                use_gpu=capacity.on_gpu,
                resources_per_worker=capacity.per_worker(size),
            ),
            run_config=RunConfig(  # type: ignore[arg-type]
                name=f"group-{number}",
                storage_path=scratch,  # stays empty: checkpoints go to the job's own folder
                failure_config=FailureConfig(max_failures=-1),  # the board sets the limit
                worker_runtime_env={"env_vars": KEEP_FREED_MEMORY | environment},
                callbacks=[_Informant(board, number)],  # type: ignore[list-item]
            ),
        )
        self._thread = threading.Thread(target=self._fit, args=[trainer], daemon=True)
        self._thread.start()

    def wait_for_end(self, seconds: float) -> None:
        """Of a closed group. Ray crashes a process that leaves it while a thread still calls it."""
        self._thread.join(seconds)
        while self._thread.is_alive():
            if controller := ray.get(self._board.controller.remote(self.number)):
                ray.kill(controller)
            self._thread.join(1)

    def _fit(self, trainer: DataParallelTrainer) -> None:
        try:
            trainer.fit()
        except Exception as error:  # closing a group ends its controller, and so arrives here too
            if ray.is_initialized():
                failure = UserError(f"Ray Train cannot run the workers: {_last_line(error)}")
                self._board.close.remote(self.number, failure)
                self._board.adopt.remote(self.number, None)  # the last handle keeps it alive


def _serve(board: Any, group: int, on_gpu: bool, threads: int) -> None:
    # Imported here, so that the driver and the controller never load torch.
    from dash_ray.cluster.serving import Server

    Server(board, group, on_gpu, threads).serve()


class _LeanTrainer(DataParallelTrainer):
    """Without two actors a group: one for Ray Data, and one that would outlive a killed job."""

    def _create_default_callbacks(self) -> list[Any]:
        unwanted = DatasetsCallback | PlacementGroupCleanerCallback
        return [x for x in super()._create_default_callbacks() if not isinstance(x, unwanted)]


class _Backend(Backend):
    share_cuda_visible_devices = True  # lets NCCL copy directly between a node's GPUs


class _OwnCollectives(BackendConfig):
    """In place of TorchConfig, which listens on every interface and loads torch everywhere."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


class _Informant(ControllerCallback):
    """Runs in Ray Train's controller, and keeps the board informed."""

    def __init__(self, board: Any, group: int) -> None:
        self._board, self._group = board, group

    def after_controller_start(self, train_run_context: Any) -> None:
        self._board.adopt.remote(self._group, ray.get_runtime_context().current_actor)

    def before_controller_execute_resize_decision(self, resize_decision: Any) -> None:
        # A controller that waits for nodes takes no calls, so `abort` would never reach it.
        if ray.get(self._board.is_closed.remote(self._group)):
            raise RuntimeError("The group is closed.")

    def after_controller_state_update(self, previous_state: Any, current_state: Any) -> None:
        if isinstance(current_state, RestartingState):
            reason = _last_line(current_state.training_failed_error)
            ray.get(self._board.lose.remote(self._group, reason))


def _last_line(error: BaseException) -> str:
    return f"{str(error).strip().splitlines()[-1]:.300}"

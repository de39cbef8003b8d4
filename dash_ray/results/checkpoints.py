"""A run's checkpoints: a safetensors file a learner and epoch. The last one holds its weights.

Each worker writes its own files, with no barrier: an epoch counts once all of them are there.
"""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from dash_ray.errors import UserError
from dash_ray.storage import Folder

CHECKPOINTS = "checkpoints"
_NAME = re.compile(r"epoch-(\d+)-learner-(\d+)\.safetensors")


@dataclass(frozen=True)
class Checkpoints:
    run: Folder
    learners: int

    def latest(self) -> int:
        """The last epoch that every learner has saved; 0 if there is none."""
        saved = Counter(epoch for epoch, _ in self._files())
        return max((epoch for epoch in saved if saved[epoch] == self.learners), default=0)

    def read(self, epoch: int, learner: int) -> bytes:
        content = self._folder.read(_name(epoch, learner))
        if content is None:
            raise UserError(f"{self._folder / _name(epoch, learner)} is missing.")
        return content

    def write(self, epoch: int, learner: int, content: bytes) -> None:
        self._folder.write(_name(epoch, learner), content)

    def drop_superseded(self, learners: Collection[int]) -> None:
        latest = self.latest()
        for epoch, learner in self._files():
            if epoch < latest and learner in learners:
                self._folder.delete(_name(epoch, learner))

    def drop_unfinished(self, latest: int) -> None:
        """Clear what a killed attempt left, so that it never completes an epoch of this one."""
        wanted = {_name(latest, learner) for learner in range(self.learners)}
        for name in set(self._folder.names()) - wanted:
            self._folder.delete(name)

    @property
    def _folder(self) -> Folder:
        return self.run / CHECKPOINTS

    def _files(self) -> list[tuple[int, int]]:
        matches = map(_NAME.fullmatch, self._folder.names())
        return [(int(match[1]), int(match[2])) for match in matches if match]


def _name(epoch: int, learner: int) -> str:
    return f"epoch-{epoch:05d}-learner-{learner}.safetensors"

"""Changes to DASH that are on trial: --method benchmarks.ideas:Ideas --options NAME=VALUE"""

import torch
from torch import Tensor

from dash_ray.config.base import Settings
from dash_ray.methods.base import Batch, Method, Rounds
from dash_ray.methods.dash import Dash, divergence, non_target
from dash_ray.methods.learner import Learner, derive_seed


class Ideas(Dash):
    class Options(Settings):
        ramp: bool = False
        """The radius rises from zero to rho1 over the run."""
        start: float = 0
        """Share of the run before the first sharpness-aware step."""
        every: int = 1
        """Steps from one sharpness-aware step to the next."""
        look: float = 0
        """Radius along the momentum, in the steps that have one pass."""
        average: float = 0
        """Share of the run, at its end, whose weights are averaged."""
        cutout: float = 0
        """Side of an erased square, as a share of the image's."""
        shared: float = 1
        """Share of each batch that all learners see."""
        push: float = 0
        """Weight of the divergence as a reward in the descent."""

    def setup(self, learner: Learner) -> None:
        super().setup(learner)
        for name, tensor in self.averaged(learner).items():
            learner.state[name] = torch.zeros_like(tensor)

    def averaged(self, learner: Learner) -> dict[str, Tensor]:
        buffers = {k: x for k, x in learner.network.named_buffers() if x.is_floating_point()}
        return {"weights": learner.weights, **buffers} if self.options.average else {}

    def data_seed(self, learner: Learner) -> int:
        own = derive_seed(self.config.seed, "batches", learner.index)
        return own if self.options.shared < 1 else super().data_seed(learner)

    def is_sharp(self, step: int) -> bool:
        return step >= self.options.start * self.steps and step % self.options.every == 0

    def is_routine(self, step: int) -> bool:
        earlier = range(step - step % self.steps_per_epoch, step)
        return not self.adapts_gamma or any(map(self.is_sharp, earlier))

    def step(self, learner: Learner, batch: Batch) -> Rounds:
        options, count = self.options, int(self.options.shared * len(batch.labels))
        if 0 < options.shared < 1:
            pixels, labels = (yield batch.pixels[:count])[0], (yield batch.labels[:count])[0]
            pixels = torch.cat([pixels, batch.pixels[count:]])
            batch = Batch(pixels, torch.cat([labels, batch.labels[count:]]))
        if options.cutout:
            batch = Batch(self.erased(learner, batch.pixels), batch.labels)
        sharp, weights = self.is_sharp(learner.step), learner.weights.clone()
        if options.look and not sharp:
            momentum = learner.optimizer.state["momentum"].clone()
            learner.weights.sub_(self.ascent(learner, momentum, options.look))
        logits = learner.forward(batch.pixels)
        loss = Method.loss(self, logits, batch.labels)
        own = non_target(logits, batch.labels)[:count]
        everyone = yield own
        spread = divergence(own, everyone, learner.index, self.config.tau) if count else 0 * loss
        if sharp:
            offset = self.combined(learner, loss, spread)
            offset *= learner.step / self.steps if options.ramp else 1
            gradient = self.gradient_at(learner, offset, batch)
        else:
            gradient = learner.gradient(loss - options.push * spread)
            learner.weights.copy_(weights)
        learner.descend(gradient)
        learner.record(loss=loss, divergence=spread)
        self.average(learner)

    def erased(self, learner: Learner, pixels: Tensor) -> Tensor:
        size = pixels.shape[-1]
        centres = size * torch.rand(2, len(pixels), 1, generator=self.generator(learner, "cutout"))
        rows, columns = (torch.arange(size) - centres).abs() < self.options.cutout * size / 2
        return pixels.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], 0.5)

    def average(self, learner: Learner) -> None:
        count = learner.step - int((1 - self.options.average) * self.steps) + 1
        for name, tensor in self.averaged(learner).items() if count > 0 else ():
            learner.state[name].lerp_(tensor, 1 / count)
            if learner.step == self.steps - 1:
                tensor.copy_(learner.state[name])

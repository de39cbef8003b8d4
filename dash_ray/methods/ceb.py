"""The conditional entropy bottleneck: noisy features, drawn towards a learnt mean for their class.

M is the number of a learner's branches, B the batch size and F the number of features.
"""

import math

import numpy as np
import torch
from torch import Tensor

from dash_ray.config.models import NetworkSpec
from dash_ray.methods.base import Batch, Method, Rounds
from dash_ray.methods.learner import Learner


class Ceb(Method):
    draws = 1
    """Samples of the noise in a step. The classifier takes the first."""

    def network_spec(self, spec: NetworkSpec) -> NetworkSpec:
        return super().network_spec(spec).replace(bottleneck=True)

    def setup(self, learner: Learner) -> None:
        network = learner.network
        shape = self.draws, network.branches, self.config.batch_size, network.width
        learner.state["noise"] = learner.weights.new_zeros(shape)
        learner.state["kl_weight"] = learner.weights.new_zeros(())

    def before_step(self, learner: Learner) -> None:
        log_beta = np.interp(
            learner.step / self.steps, self.config.log_beta_at, self.config.log_beta
        )
        # Denormal weights would slow a CPU's backward pass.
        learner.state["kl_weight"].fill_(math.exp(-log_beta) if log_beta < 30 else 0.0)
        learner.state["noise"].normal_(generator=self.generator(learner, "noise", learner.index))

    def step(self, learner: Learner, batch: Batch) -> Rounds | None:
        loss, _, _ = self.vceb(learner, batch)
        learner.descend(learner.gradient(loss))
        return None

    def vceb(self, learner: Learner, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Cross-entropy + KL(N(μ, σ²) ‖ N(b_y, 1)) / β, and then μ and σ."""
        network, bottleneck = learner.network, learner.network.bottleneck
        assert bottleneck is not None
        mu_MBF = learner.forward(batch.pixels, "features")
        sigma_MBF = bottleneck.sigma(mu_MBF)
        sample_MBF = torch.addcmul(mu_MBF, sigma_MBF, learner.state["noise"][0])
        loss = self.loss(network.classify(sample_MBF), batch.labels)
        offset_MBF = mu_MBF - bottleneck.class_means.index_select(1, batch.labels)
        terms_MBF = (sigma_MBF.square() + offset_MBF.square() - 1) / 2 - sigma_MBF.log()
        kl = terms_MBF.sum() / len(batch.labels)
        learner.record(loss=loss, kl=kl)
        return loss + learner.state["kl_weight"] * kl, mu_MBF, sigma_MBF

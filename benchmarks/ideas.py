"""Diversity in the descent itself, on top of late DASH. Run with --method benchmarks.ideas:Repel
--rho1 2 and --options js=0.6 or joint=1."""

import torch
from dash_ray.config.base import Settings
from dash_ray.methods.base import with_own, log_mean_probabilities
from dash_ray.methods.dash import Dash, non_target, divergence


class Repel(Dash):
    class Options(Settings):
        js: float = 0
        joint: float = 0
        t: float = 1

    def member_gradient(self, learner, logits, loss, batch):
        everyone = yield logits
        spread = divergence(
            non_target(logits, batch.labels),
            non_target(everyone, batch.labels),
            learner.index,
            self.config.tau,
        )
        up = self.eased(self.combined(learner, loss, spread), logits, batch)
        o, M = self.options, len(everyone)
        with learner.perturbed(up):
            own = learner.forward(batch.pixels)
            allm = with_own(everyone, own, learner)
            l = (1 - o.joint) * self.loss(own, batch.labels) + o.joint * M * self.loss(
                log_mean_probabilities(allm), batch.labels
            )
            if o.js:
                lp = (non_target(allm, batch.labels) / o.t).log_softmax(-1)
                l = l - o.js * (lp.exp() * (lp - log_mean_probabilities(lp))).sum() / len(own)
            return learner.gradient(l)

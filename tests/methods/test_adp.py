import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from dash_ray.methods.adp import log_volume
from tests.methods.samples import method_for, perceptron, random_batches
from tests.support import take_steps, tiny_run


def test_a_step_descends_the_joint_loss():
    torch.manual_seed(0)
    networks = nn.ModuleList(perceptron() for _ in range(3))
    plain, [(inputs, labels)] = copy.deepcopy(networks), random_batches(1)
    adp = method_for("adp", weight_decay=0, label_smoothing=0, nesterov=False)
    take_steps(adp, networks, [(inputs, labels)])

    logits = torch.stack([network(inputs) for network in plain], 1)
    entropy = torch.distributions.Categorical(logits.softmax(-1).mean(1)).entropy().mean()
    rows = F.normalize(logits.softmax(-1).double() * (1 - F.one_hot(labels, 5))[:, None], dim=-1)
    log_det = (rows @ rows.mT + 1e-6 * torch.eye(3)).logdet().mean()
    loss = sum(F.cross_entropy(own, labels) for own in logits.unbind(1))
    (loss - 2 * entropy - 0.5 * log_det).backward()
    torch.optim.SGD(plain.parameters(), 0.1).step()
    torch.testing.assert_close(networks.state_dict(), plain.state_dict())


def test_identical_and_certain_members_have_a_finite_gradient():
    logits = torch.tensor([[[500.0, 0, 1, -900]]] * 3, requires_grad=True)
    volume = log_volume(logits, torch.tensor([0]))
    assert volume.item() == pytest.approx(torch.tensor(3e-12).log().item(), abs=1e-3)
    assert torch.autograd.grad(volume, logits)[0].isfinite().all()


@pytest.mark.parametrize("branched", [False, True])
def test_it_spreads_the_non_target_probabilities(tmp_path, branched):
    def volume(method):
        run = tiny_run(tmp_path / method, method=method, branched=branched, epochs=4)
        assert (len(run.networks()), run.result["members"]) == (1 if branched else 3, 3)
        return log_volume(run.logits()["val"]["logits"], run.logits()["val"]["labels"])

    assert volume("adp") > volume("sgd") + 1

import math

import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn.functional import softplus

from dash_ray.errors import UserError
from dash_ray.metrics.conformal import conformal_scores, conformal_threshold, prediction_sets
from dash_ray.metrics.ensemble_size import deep_ensemble_equivalent, scores_by_size
from dash_ray.metrics.ood import auroc, ood_auroc
from dash_ray.metrics.predictions import at_label, ensemble_log_probs
from dash_ray.metrics.robustness import pgd_attack, robust_accuracy, sharpness
from dash_ray.metrics.scores import score
from tests.metrics.samples import sample


def test_conformal_threshold_on_paper():
    scores = torch.arange(1.0, 100)
    assert [conformal_threshold(scores, each) for each in (0.55, 0.9, 0.99)] == [55, 90, 99]
    assert conformal_threshold(scores, 0.995) == math.inf
    with pytest.raises(UserError, match="between 0 and 1"):
        conformal_threshold(scores, 90)


@pytest.mark.parametrize("coverage", [0.8, 0.95])
def test_prediction_sets_cover_unseen_images(coverage):
    logits, labels = sample(rows=8000)
    log_probs = ensemble_log_probs(logits)
    threshold = conformal_threshold(conformal_scores(log_probs[:4000], labels[:4000]), coverage)
    covered = at_label(prediction_sets(log_probs[4000:], threshold), labels[4000:])
    assert covered.double().mean() == pytest.approx(coverage, abs=0.02)
    assert (prediction_sets(log_probs, 0).sum(-1) == 1).all()


def test_scores_by_size_run_from_the_mean_member_to_the_whole_ensemble():
    logits, labels = sample(members=6)
    rows, whole = scores_by_size(logits, labels), score(logits, labels)
    assert [row["members"] for row in rows] == [1, 2, 3, 4, 5, 6]
    assert rows[0]["accuracy"] == pytest.approx(whole["member_accuracy"])
    assert rows[-1]["accuracy"] == whole["accuracy"]
    assert rows[-1]["cal_nll"] == pytest.approx(whole["cal_nll"], abs=1e-5)
    assert rows[0]["cal_nll"] > rows[2]["cal_nll"] > rows[5]["cal_nll"]


@pytest.mark.parametrize(("nll", "size"), [(1.2, 1), (0.9, 1.5), (0.8, 2), (0.725, 3.75), (0.1, 4)])
def test_deep_ensemble_equivalent_on_paper(nll, size):
    assert deep_ensemble_equivalent(nll, [1.0, 0.8, 0.8, 0.7]) == pytest.approx(size)


def test_auroc_matches_scikit_learn_with_ties():
    values = torch.randint(8, (100,), generator=torch.Generator().manual_seed(0)).float()
    values[30:] += 2
    expected = roc_auc_score(torch.arange(100) >= 30, values)
    assert auroc(values[:30], values[30:]) == pytest.approx(expected)


def test_unfamiliar_images_are_the_positives():
    familiar, unfamiliar = sample(signal=10)[0], sample(signal=0, seed=1)[0]
    found = ood_auroc(familiar, unfamiliar)
    assert set(found) == {"confidence", "entropy", "mutual_information"}
    assert min(found.values()) > 0.95
    assert set(ood_auroc(familiar[:1], familiar[:1]).values()) == {0.5}


@pytest.mark.parametrize("gain", [1, 1e5])
def test_pgd_finds_the_exact_robust_accuracy_however_confident_the_ensemble(gain):
    def ensemble(pixels):  # class 0 while the mean pixel is above a half
        margin = gain * (pixels.mean((1, 2, 3)) - 0.5)
        logits = torch.stack([margin, -margin], -1)
        return torch.stack([logits, 2 * logits])

    levels = torch.arange(8) - 0.5
    pixels = (0.5 + levels / 255).view(8, 1, 1, 1).expand(8, 3, 2, 2)
    batches = zip(pixels.split(5), torch.zeros(8, dtype=torch.long).split(5), strict=True)
    assert robust_accuracy(ensemble, batches) == [kept / 8 for kept in (6, 5, 4, 3, 2, 1)]


def test_pgd_stays_in_the_ball_and_in_pixel_range_and_leaves_no_gradients():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(12, 3))
    pixels = torch.rand(20, 3, 2, 2).round()
    attacked = pgd_attack(lambda x: model(x)[None], pixels, model(pixels).argmax(-1), 2 / 255)
    assert (attacked - pixels).abs().max() == pytest.approx(2 / 255, abs=1e-6)
    assert torch.equal(attacked, attacked.clamp(0, 1))
    assert model[1].weight.grad is None


@pytest.mark.parametrize(("adaptive", "lost"), [(False, 0.1 * math.sqrt(2)), (True, 0.1 * 5)])
def test_sharpness_on_paper(adaptive, lost):
    # The margin is 3 + 4. A step of 0.1 costs it 0.1·‖(1, 1)‖, or 0.1·‖(3, 4)‖ when adaptive.
    model = nn.Linear(1, 2, bias=False).double()
    model.weight.data = torch.tensor([[3.0], [-4.0]]).double()
    batches = [(torch.ones(2, 1).double(), torch.zeros(2, dtype=torch.long))]
    before, after = softplus(torch.tensor([-7.0, lost - 7]).double()).tolist()
    assert sharpness(model, batches, 0.1, adaptive) == pytest.approx(after - before, rel=1e-4)
    assert model.weight.tolist() == [[3], [-4]]
    assert model.weight.grad is None

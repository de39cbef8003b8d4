"""What earlier releases wrote keeps opening. Never regenerate these fixtures."""

import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

from dash_ray import api
from dash_ray.data.dataset import load
from dash_ray.data.feed import Feed
from dash_ray.engine.job import data_settings

SEARCH_V1 = Path(__file__).with_name("search-v1")


def linear(classes):
    """The fixture's model."""
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes))


def test_a_run_of_version_1_predicts_what_it_did():
    run = api.Run.open(SEARCH_V1)
    dataset = load(data_settings(run.config))
    assert dataset.fingerprint == run.manifest["fingerprint"]
    pixels = next(Feed(dataset, "cpu").evaluation(dataset.val, len(dataset.val)))
    logits = torch.stack([network(pixels) for network in run.networks()])
    torch.testing.assert_close(logits, run.logits()["val"]["logits"], atol=1e-4, rtol=0)


@pytest.mark.usefixtures("without_ray")
def test_a_search_of_version_1_can_be_extended(tmp_path):
    out = shutil.copytree(SEARCH_V1, tmp_path / "search")
    stored = api.Search.open(out).trials
    extended = api.tune(out / "config.yaml", out=out, trials=3)
    assert (extended.trials[:2], extended.trials[2].state) == (stored, "complete")


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format_version": 2, "kind": "train"}')
    with pytest.raises(api.UserError, match="newer dash_ray"):
        api.Run.open(tmp_path)

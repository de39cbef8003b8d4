import sys

import pytest
import torch

from dash_ray.errors import UserError
from tests.methods.samples import code_blocks
from tests.support import tiny_run


@pytest.fixture(autouse=True)
def _documented_example(tmp_path, monkeypatch):
    (example,) = code_blocks("methods.md", "python")
    assert len(example.splitlines()) <= 35
    (tmp_path / "mutual.py").write_text(example)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("mutual", None)


def test_the_documented_method_trains_with_its_own_settings():
    def disagreement(run):
        return run.logits()["val"]["logits"].softmax(-1).std(0).mean()

    strong = tiny_run("strong", method="mutual:Mutual", options="weight=3,ramp=0.1", epochs=4)
    off = tiny_run("off", method="mutual:Mutual", options={"weight": 0}, epochs=4)
    torch.testing.assert_close(off.logits(), tiny_run("sgd", method="sgd", epochs=4).logits())
    assert disagreement(strong) < 0.8 * disagreement(off)
    assert strong.config.options == ("ramp=0.1", "weight=3")
    assert "mimicry" in strong.history[-1]["train"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "mutual:Mutual", "options": "wieght=1"}, "did you mean weight"),
        ({"method": "mutual:Mutual", "options": "weight=much"}, "valid number"),
        ({"method": "mutual:Method", "options": "weight=1"}, "declares no Options"),
        ({"method": "mutual:Mutal"}, "did you mean Mutual"),
        ({"method": "mutual:Settings"}, "must be a subclass"),
        ({"method": "nowhere:Mutual"}, "Cannot import"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        tiny_run("run", **settings)

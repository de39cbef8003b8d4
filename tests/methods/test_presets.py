import shlex

import numpy as np
import pytest
from PIL import Image

from dash_ray.config.files import bundled, configure, read_yaml
from dash_ray.config.train import TrainConfig
from dash_ray.data.feed import Feed
from dash_ray.engine import prepare
from dash_ray.engine.exchange import Exchange
from dash_ray.engine.training import Training
from dash_ray.methods.base import Batch
from dash_ray.train import COMMAND
from tests.methods.samples import ROOT

PRESETS = sorted(path.stem for path in (ROOT / "dash_ray/presets").glob("*.yaml"))
# Classes, the side of an image, and training images.
DATA = {
    "cifar10": (10, 32, 50_000),
    "cifar100": (100, 32, 50_000),
    "tiny-imagenet-200": (200, 64, 100_000),
}


def documented():
    """Each row of the tables in docs/presets.md: a preset, then flags, then perhaps a space."""
    for line in (ROOT / "docs/presets.md").read_text().splitlines():
        for cell in line.split("`")[1::2]:
            if line.startswith("|") and cell.startswith("--"):
                yield cell


def configured(flags):
    values = COMMAND._read(shlex.split(flags.partition("--space")[0]))
    return configure(TrainConfig, values.pop("config"), values)


def one_step(config, folder):
    """On stand-in images of the real size, in as many classes. Returns the learners."""
    classes, size, _ = DATA[config.data]
    if not (data := folder / config.data).exists():
        random = np.random.default_rng(0)
        for number in range(2 * classes):
            (path := data / f"class{number // 2}/{number}.bmp").parent.mkdir(0o777, True, True)
            Image.fromarray(random.integers(256, size=(size, size, 3), dtype=np.uint8)).save(path)
    config = config.replace(data=str(data), batch_size=2, device="cpu", compile=False)
    dataset = prepare.open_data(config)
    job = prepare.open_job(config, dataset, prepare.out_folder(str(folder / "run"), "train", {}))
    feed = Feed(dataset, "cpu")
    training = Training(job, feed, Exchange(config.learners), "test")
    training.stepper(0, [Batch(*next(feed.training(2, 0, 0)))] * config.learners)
    return training.learners


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_takes_a_step(tmp_path, preset):
    config = configured(f"--config {preset}")
    assert not config.unused() & config.model_fields_set
    assert config.plain_epochs == 0
    for learner in one_step(config, tmp_path):
        assert learner.network.spec.size == (224 if "imagenet" in preset else 32)
        assert learner.totals["loss"] > 0
        assert learner.optimizer.state["momentum"].any()


def test_every_documented_command_is_valid():
    commands = [flags for flags in documented() if "--config" in flags]
    rivals = [flags for flags in documented() if flags.startswith("--method")]
    assert {flags.split()[1] for flags in commands} == set(PRESETS)
    assert len(rivals) >= 8
    for flags in commands + [f"--config dash_cifar100 {rival}" for rival in rivals]:
        config = configured(flags)
        classes, _, images = DATA[config.data]
        config.check_against(classes, images)
        for space in flags.partition("--space")[2].split()[:1]:
            for key, values in read_yaml(bundled("search_spaces", space)).items():
                assert key not in config.unused()
                assert all(getattr(config.replace(**{key: x}), key) == x for x in values)

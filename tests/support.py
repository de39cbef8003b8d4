"""Small real runs, for tests of every part."""

import numpy as np
import torch
from PIL import Image

from dash_ray.config.train import TrainConfig
from dash_ray.engine import prepare
from dash_ray.engine.exchange import Exchange
from dash_ray.engine.local import train_locally
from dash_ray.engine.step import Stepper
from dash_ray.engine.worker import Worker
from dash_ray.methods.base import Batch
from dash_ray.methods.learner import Learner
from dash_ray.results import tensors
from dash_ray.results.checkpoints import Checkpoints
from dash_ray.storage import Folder

TINY = {"max_images": 200, "batch_size": 32, "epochs": 2, "device": "cpu"}


def tiny_config(**settings):
    return TrainConfig.parse(TINY | settings)


def tiny_run(out, **settings):
    """A finished run on 200 digits, without Ray."""
    return train_locally(tiny_config(out=out, **settings))


def class_folders(root):
    """Three classes of noisy 8 px images, with train/ and test/ folders."""
    random = np.random.default_rng(0)
    for split, count in {"train": 8, "test": 3}.items():
        for channel, name in enumerate(["red", "green", "blue"]):
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                pixels = random.integers(128, size=(8, 8, 3), dtype=np.uint8)
                pixels[..., channel] += 100
                Image.fromarray(pixels).save(root / split / name / f"{number}.png")
    return root


def tiny_job(out, **settings):
    config = tiny_config(**settings)
    return prepare.open_job(config, prepare.open_data(config), Folder.at(out))


def advance(job, epochs, worker=None):
    """Train some epochs, then drop everything that is not in storage."""
    worker = worker or Worker(torch.device(job.config.device))
    reports = [worker.advance(job, Exchange(job.config.learners)) for _ in range(epochs)]
    worker.settle()
    return reports


def saved_state(folder, learners):
    """Every tensor of the last checkpoint: weights, statistics, momentum and the method's own."""
    checkpoints = Checkpoints(Folder.at(str(folder)), learners)
    latest = checkpoints.latest()
    return [tensors.decode(checkpoints.read(latest, i), "test") for i in range(learners)]


def assert_states_agree(found, expected, share):
    """By each tensor's norm, as rounding can tip a ReLU or a max-pool and move a few values far."""
    for own, other in zip(found, expected, strict=True):
        assert own.keys() == other.keys()
        for group, named in other.items():
            for name, tensor in named.items():
                gap = (own[group][name].double() - tensor.double()).norm()
                assert gap <= share * tensor.double().norm() + 1e-4, f"{group}/{name}"


def take_steps(method, networks, batches, stepper=Stepper, accelerate=lambda function: function):
    """Run a method on any networks and (inputs, labels) batches. Returns the learners."""
    learners = [Learner(i, net, method.config, accelerate) for i, net in enumerate(networks)]
    for learner in learners:
        method.setup(learner)
    step = stepper(method, learners, Exchange(len(learners)))
    for number, batch in enumerate(batches):
        step(number, [Batch(*batch)] * len(learners))
    return learners

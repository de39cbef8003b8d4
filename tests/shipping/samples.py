"""Noisy pictures whose class is their tint."""

import csv

import numpy as np
import torch

from dash_ray.config.models import NetworkSpec
from dash_ray.models.catalog import build
from tests.data.samples import encode, put

CLASSES = ["=blue", "green", "réd"]


def tinted(label, random):
    tint = 60 * np.eye(3)[label] + random.normal(90, 25, 3)
    return (tint + random.normal(0, 20, (8, 8, 3))).clip(0, 255).astype(np.uint8)


def photos(root, each, seed, classes=CLASSES):
    random = np.random.default_rng(seed)
    for name in classes:
        for number in range(each):
            put(root / name / f"{number:03}.png", encode(tinted(CLASSES.index(name), random)))
    return root


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def network(name, size=16, **more):
    """Untrained, but with BatchNorm layers that do something."""
    torch.manual_seed(0)
    colour = {"channels": 3, "mean": (0.5,) * 3, "std": (0.2,) * 3}
    built = build(NetworkSpec(name=name, classes=3, size=size, **colour, **more))
    for layer in built.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.data.normal_()
            layer.bias.data.normal_(std=0.3)
            layer.running_mean.normal_(std=0.3)
            layer.running_var.uniform_(0.5, 2)
    return built.eval()

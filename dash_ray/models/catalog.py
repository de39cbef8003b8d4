"""From a name to a network."""

import torch

from dash_ray.config.models import NetworkSpec
from dash_ray.models.network import Architecture, Network
from dash_ray.models.small import small


def build(spec: NetworkSpec, *, download: bool = True) -> Network:
    """Initial weights come from torch's global generator."""
    return Network(spec, _architecture(spec)).to(memory_format=torch.channels_last)


def _architecture(spec: NetworkSpec) -> Architecture:
    if spec.name == "small":
        return small(spec)
    from dash_ray.models.papers import ARCHITECTURES

    return ARCHITECTURES[spec.name](spec)


def check(spec: NetworkSpec) -> None:
    build(spec)

"""A copy of a network that predicts the same with less work, and can no longer train."""

import copy
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from dash_ray.models.network import Network, Preprocess


@torch.no_grad()
def streamlined(network: Network) -> Network:
    """Any network may come here, so a copy that answers differently is given up."""
    spec, generator = network.spec, torch.Generator().manual_seed(0)
    probe = torch.rand(1, spec.channels, spec.size, spec.size, generator=generator)
    fast = _sharing_weights(network)
    expected, pairs = _trace(fast, probe)
    for convolution, norm in pairs:
        _fold(fast.get_submodule(convolution), fast.get_submodule(norm))
        fast.set_submodule(norm, nn.Identity())
    for name, layer in list(fast.named_modules()):
        if type(layer) is nn.MaxPool2d and _halves(layer):
            fast.set_submodule(name, _Halving(layer))
    _spread_out(fast.preprocess, spec.size)
    try:
        same = (fast.features(probe) - expected).norm() <= 1e-4 * expected.norm()
    except (AttributeError, RuntimeError):  # its forward looks inside a layer that is gone
        same = False
    return (fast if same else _sharing_weights(network)).requires_grad_(False)


def store_in_bf16(network: Network) -> None:
    """Cast once what autocast would cast for each batch. The heads keep their precision."""
    for layer in (*network.trunk.modules(), *network.tails.modules()):
        if type(layer) in (nn.Conv2d, nn.Linear):
            layer.bfloat16()


def _sharing_weights(network: Network) -> Network:
    """A copy whose weights may be replaced, moved or cast, but not written to."""
    views = {id(x): nn.Parameter(x.detach(), False) for x in network.parameters()}
    return copy.deepcopy(network, views)


def _fold(convolution: Any, norm: Any) -> None:
    statistics = norm.running_mean, norm.running_var, norm.eps
    convolution.weight, convolution.bias = fuse_conv_bn_weights(
        convolution.weight, convolution.bias, *statistics, norm.weight, norm.bias
    )


def _trace(network: Network, probe: Tensor) -> tuple[Tensor, list[tuple[str, str]]]:
    """The features, and each convolution whose output goes straight into a BatchNorm.

    Hooks, because torch.fx patches nn.Module for every thread while it traces.
    """
    names = {layer: name for name, layer in network.named_modules()}
    calls: list[tuple[nn.Module, Tensor, Tensor]] = []
    hooks = [
        layer.register_forward_hook(lambda layer, x, y: calls.append((layer, x[0], y)))
        for layer in names
        if type(layer) in (nn.Conv2d, nn.BatchNorm2d)
    ]
    features = network.features(probe)
    for hook in hooks:
        hook.remove()
    uses = Counter(layer for layer, _, _ in calls)
    once = [call for call in calls if uses[call[0]] == 1]
    makers = {id(output): layer for layer, _, output in once if type(layer) is nn.Conv2d}
    return features, [
        (names[makers[id(maps)]], names[layer])
        for layer, maps, _ in once
        if type(layer) is nn.BatchNorm2d and layer.track_running_stats and id(maps) in makers
    ]


def _spread_out(preprocess: Preprocess, size: int) -> None:
    """A mean and std for each pixel: torch cannot vectorise over three interleaved channels."""
    shape = 1, -1, *(preprocess.size or (size, size))
    preprocess.mean, preprocess.std = (
        values.expand(shape).contiguous(memory_format=torch.channels_last)
        for values in (preprocess.mean, preprocess.std)
    )


def _halves(pool: nn.MaxPool2d) -> bool:
    geometry = pool.kernel_size, pool.stride, pool.padding, pool.dilation
    return geometry == (2, 2, 0, 1) and not pool.return_indices


class _Halving(nn.Module):
    """2×2 max-pooling. torch's own also finds where each maximum was, at several times the cost."""

    def __init__(self, pool: nn.MaxPool2d) -> None:
        super().__init__()
        self.pool = pool

    def forward(self, maps: Tensor) -> Tensor:
        if maps.shape[-1] % 2 or maps.shape[-2] % 2:
            return self.pool(maps)
        maps = torch.maximum(maps[..., ::2, :], maps[..., 1::2, :])
        return torch.maximum(maps[..., ::2], maps[..., 1::2])

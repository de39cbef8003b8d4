"""From a name to a network. torchvision and timm take seconds to import, so they load on demand."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dash_ray.config.models import BUILT_IN, NetworkSpec
from dash_ray.errors import UserError
from dash_ray.models.external import from_factory, from_timm, from_torchvision
from dash_ray.models.network import Architecture, Network
from dash_ray.models.small import small


def build(spec: NetworkSpec, *, download: bool = True) -> Network:
    """A network on the CPU, in training mode, initialised from torch's global generator.

    It is already in its best memory layout, so only move it to a device.
    With `download=False` pretrained weights are not fetched, as stored ones are about to be loaded.
    """
    network = Network(spec, _architecture(spec, fetch=spec.pretrained and download))
    if network.preprocess.layout == torch.channels_last:
        network.to(memory_format=torch.channels_last)
    return network


def blank(spec: NetworkSpec) -> Network:
    """A network into which every weight must yet be loaded. It draws no random numbers of the
    caller's. Other people's are initialised all the same, as building them runs them."""
    unset = _Uninitialised() if spec.name in BUILT_IN else nullcontext()
    with torch.random.fork_rng(devices=[]), unset:
        return build(spec, download=False)


class _Uninitialised(TorchFunctionMode):
    """Skips random fills in this thread. The meta device would import the compiler to do so."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in (nn.init.kaiming_uniform_, Tensor.normal_):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


def check(spec: NetworkSpec) -> None:
    """Raise UserError unless the network can be built and can train on such images.

    Pretrained weights are fetched into this machine's cache.
    """
    with torch.random.fork_rng(devices=[]):
        network = build(spec)
        with _explained(spec):
            network(torch.rand(2, spec.channels, spec.size, spec.size)).sum().backward()


@torch.no_grad()
def multiply_adds(network: Network) -> int:
    """Of the convolution and linear layers, for one image. Attention is not counted."""
    # torch's FlopCounterMode would import the compiler, which takes over a second.
    counts: list[int] = []
    hooks = [
        layer.register_forward_hook(
            lambda layer, _, output: counts.append(output.numel() * layer.weight[0].numel())
        )
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d | nn.Linear)
    ]
    spec, training = network.spec, network.training
    network.eval()(network.preprocess.mean.new_zeros(1, spec.channels, spec.size, spec.size))
    network.train(training)
    for hook in hooks:
        hook.remove()
    return sum(counts)


def _architecture(spec: NetworkSpec, fetch: bool) -> Architecture:
    if spec.name == "small":
        return small(spec)
    if spec.name in BUILT_IN:
        from dash_ray.models.papers import ARCHITECTURES

        return ARCHITECTURES[spec.name](spec)
    library, _, name = spec.name.partition("/")
    with _explained(spec):
        if library == "timm":
            return from_timm(name, spec, fetch)
        if library == "torchvision":
            return from_torchvision(name, spec, fetch)
        return from_factory(spec, fetch)


@contextmanager
def _explained(spec: NetworkSpec) -> Iterator[None]:
    """Other people's code and downloads can fail in any way."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        remedy = "Check the model, or choose another model or image size."
        if spec.pretrained:
            remedy += " Pretrained weights must be reachable, or in this machine's cache."
        raise UserError(
            f"{spec.name} cannot be used on {spec.channels}-channel images of {spec.size} px.\n"
            f"{cause:.300}\n{remedy}"
        ) from error

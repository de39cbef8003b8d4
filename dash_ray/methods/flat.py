"""Many tensors as one vector, so that a norm or an update is one kernel."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn


def flatten(tensors: Iterable[Tensor]) -> Tensor:
    """A new vector. Convolution weights go in channels-last order, as they lie in memory."""
    return torch.cat([(t.permute(0, 2, 3, 1) if t.ndim == 4 else t).reshape(-1) for t in tensors])


def unflatten(vector: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    """Views of `vector` in the shapes that `flatten` took."""
    views = []
    for piece, tensor in zip(vector.split([t.numel() for t in like]), like, strict=True):
        if tensor.ndim == 4:
            outputs, inputs, height, width = tensor.shape
            views.append(piece.view(outputs, height, width, inputs).permute(0, 3, 1, 2))
        else:
            views.append(piece.view(tensor.shape))
    return views


def share_storage(parameters: list[nn.Parameter]) -> Tensor:
    """Make the parameters views of one vector, and return it. The list is sorted to match."""
    # Odd sizes go last, so that the others start on the boundaries that fast kernels need.
    parameters.sort(key=lambda parameter: parameter.numel() % 16 != 0)
    vector = flatten(parameter.detach() for parameter in parameters)
    for parameter, view in zip(parameters, unflatten(vector, parameters), strict=True):
        parameter.data = view
    return vector


class Statistics:
    """A network's buffers, such as BatchNorm's running statistics, saved and put back at once."""

    def __init__(self, network: nn.Module) -> None:
        groups: dict[torch.dtype, list[Tensor]] = {}
        for buffer in network.buffers():
            groups.setdefault(buffer.dtype, []).append(buffer)
        self._groups = list(groups.values())

    def save(self) -> list[Tensor]:
        return [flatten(group) for group in self._groups]

    def restore(self, saved: list[Tensor], only_if: Tensor | None = None) -> None:
        for group, vector in zip(self._groups, saved, strict=True):
            chosen = vector if only_if is None else torch.where(only_if, vector, flatten(group))
            torch._foreach_copy_(group, unflatten(chosen, group))

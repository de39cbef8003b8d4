"""Stand-ins for what goes wrong on real clusters."""

import os

import torch
from torch import nn


class _Hungry(nn.Module):
    def __init__(self, eat):
        super().__init__()
        self.eat = eat

    def forward(self, pixels):
        if len(pixels) > 2:  # the driver's check of a model uses two images
            self.eat()
        return pixels.flatten(1)


def out_of_memory(classes):
    return nn.Sequential(_Hungry(lambda: torch.empty(2**60)), nn.Linear(64, classes))


def killed_by_the_kernel(classes):
    return nn.Sequential(_Hungry(lambda: os.kill(os.getpid(), 9)), nn.Linear(64, classes))

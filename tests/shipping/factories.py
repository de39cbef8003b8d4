"""Networks as users write them."""

from torch import nn


def plain(classes):
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, classes))


class ReusesTheConvolution(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.conv, self.norm, self.fc = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Linear(8, classes)

    def forward(self, x):
        x = self.conv(x)
        return self.fc((x + self.norm(x).relu()).mean((2, 3)))


class ReadsTheNorm(ReusesTheConvolution):
    def forward(self, x):
        return self.fc(self.norm(self.conv(x)).mean((2, 3)) / self.norm.num_features)

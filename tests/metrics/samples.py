import torch


def sample(members=3, rows=300, classes=10, signal=2.0, seed=0):
    """Logits that favour the label by `signal`, with noise that members partly share."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(classes, (rows,), generator=generator)
    noise = torch.randn(members + 1, rows, classes, generator=generator)
    return noise[0] + noise[1:] + signal * torch.eye(classes)[labels], labels

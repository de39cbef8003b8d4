"""Which trials stop early. benchmarks/pruning.py replays the rule on whole curves."""

import math
from collections.abc import Collection, Sequence

RUNGS = {0.1: 0.5, 0.45: 0.25, 0.65: 0.3}
"""By share of the run, the share of trials that go on. The first cut is mild, as early ranks are
noisy and a large radius lags."""
FEWEST_PEERS = 3
FIRST_EPOCH = 2
LATE_WINNERS = {"lr", "weight_decay", "schedule"}
"""The best values of these lag until the rate has fallen, by up to LAG of the loss."""
LAG = 0.1


def rung_epochs(epochs: int) -> dict[int, float]:
    """The rung that follows each epoch that has one."""
    # Counting down, so that the mildest rule wins where a short run's rungs coincide.
    at = {math.ceil(round(share * epochs, 6)): share for share in sorted(RUNGS, reverse=True)}
    return {epoch: share for epoch, share in at.items() if FIRST_EPOCH <= epoch < epochs}


def hopeless(
    rung: float, loss: float, peers: Sequence[float], searched: Collection[str] = ()
) -> bool:
    """`peers` are the losses that other trials had at this rung."""
    lead = 1 if LATE_WINNERS.isdisjoint(searched) else 1 + LAG
    better = sum(lead * peer < loss for peer in peers)
    return len(peers) >= FEWEST_PEERS and better >= RUNGS[rung] * (len(peers) + 1)

"""Which trials stop early. benchmarks/pruning.py replays the rule on whole curves."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

RUNGS = {0.1: 0.5, 0.45: 0.25, 0.65: 0.3}
"""By share of the epochs in which trials differ, the share of trials that go on. The first cut is
mild, as early ranks are noisy and a large radius lags."""
FEWEST_PEERS = 3
FIRST_EPOCH = 2
LATE_WINNERS = {"lr", "weight_decay", "schedule"}
"""The best values of these lag until the rate has fallen, by up to LAG of the loss."""
LAG = 0.1


class Rung(NamedTuple):
    name: str
    """Its share of the whole run, as a trial's record has it."""
    survivors: float


def rung_epochs(epochs: int, shared: int = 0) -> dict[int, Rung]:
    """The rung that follows each epoch that has one. The `shared` epochs cost nothing."""
    own, rungs = epochs - shared, {}
    # Just after the shared epochs, the radii that end best are the furthest behind.
    shares = sorted(RUNGS)[1:] if shared else sorted(RUNGS)
    for share in reversed(shares):  # so that the earlier rule wins where a short run's coincide
        if FIRST_EPOCH <= (epoch := math.ceil(round(share * own, 6))) < own:
            rungs[shared + epoch] = Rung(f"{(shared + share * own) / epochs:.4g}", RUNGS[share])
    return rungs


def hopeless(
    rung: Rung, loss: float, peers: Sequence[float], searched: Collection[str] = ()
) -> bool:
    """`peers` are the losses that other trials had at this rung."""
    lead = 1 if LATE_WINNERS.isdisjoint(searched) else 1 + LAG
    better = sum(lead * peer < loss for peer in peers)
    return len(peers) >= FEWEST_PEERS and better >= rung.survivors * (len(peers) + 1)

"""What early stopping saves and loses: run searches without it, then replay the rule on them."""

import argparse
import random
from statistics import fmean, stdev
from typing import NamedTuple

from dash_ray.config.search import TuneConfig
from dash_ray.engine import prepare
from dash_ray.engine.local import run_locally
from dash_ray.results.run import Epoch
from dash_ray.search.opening import open_search
from dash_ray.search.pruning import hopeless, rung_epochs
from dash_ray.storage import Folder
from dash_ray.terminal.tables import print_table

WORKLOAD = {"image_size": 8, "max_images": 1800, "val_fraction": 0.6, "batch_size": 64}
SHUFFLES = 200

Curve = list[Epoch]


class Replay(NamedTuple):
    regret: float
    """How much worse the best finished trial is than the best of all."""
    compute: float
    kept_best: bool
    kept_of_top3: float


def record(data: str, out: Folder, seed: int, trials: int) -> list[Curve]:
    """Resumes, so a second call only reads."""
    config = TuneConfig.parse(
        {"data": data, "seed": seed, "trials": trials, "prune": False} | WORKLOAD
    )
    space = config.search_space()
    with open_search(config, space, prepare.open_data(space.base), out, score_test=False) as plan:
        run_locally(plan)
    return [plan.search.run(x).history for x in plan.search.trials if x.state == "complete"]


def final_loss(curve: Curve) -> float:
    return curve[-1]["val"]["cal_nll"]


def replay(curves: list[Curve]) -> Replay:
    peers: dict[float, list[float]] = {}
    spent, finished = 0.0, []
    for curve in curves:
        rungs = rung_epochs(len(curve))
        for epoch in curve:
            spent += epoch["tflops"]
            if rung := rungs.get(epoch["epoch"]):
                loss = epoch["val"]["cal_nll"]
                peers.setdefault(rung, []).append(loss)
                if hopeless(rung, loss, peers[rung][:-1]):
                    break
        else:
            finished.append(final_loss(curve))
    top = sorted(map(final_loss, curves))[:3]
    whole = sum(epoch["tflops"] for curve in curves for epoch in curve)
    return Replay(
        min(finished) - top[0], spent / whole, top[0] in finished, fmean(x in finished for x in top)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="Fashion-MNIST's IDX files")
    parser.add_argument("--out", default="runs/pruning")
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[3, 4, 5], help="0 to 2 chose the rule"
    )
    flags = parser.parse_args()
    rows, bests = [], []
    for seed in flags.seeds:
        curves = record(flags.data, Folder.at(flags.out) / f"seed-{seed}", seed, flags.trials)
        shuffled = [replay(random.Random(i).sample(curves, len(curves))) for i in range(SHUFFLES)]
        bests.append(min(map(final_loss, curves)))
        rows.append([seed, "as searched", bests[-1], *replay(curves)])
        rows.append([seed, "shuffled", bests[-1], *map(fmean, zip(*shuffled, strict=True))])
    print_table(["seed", "order", "best cal_nll", *Replay._fields], rows)
    if len(bests) > 1:
        print(f"Noise: the best score varies between seeds by {stdev(bests):.4f} (s.d.)")


if __name__ == "__main__":
    main()

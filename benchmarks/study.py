"""Variations of DASH and of the recipe on the CIFAR-100 workload, scored on validation images.

python -m benchmarks.study [--data cifar100] [--seeds 0 1] [--rows NAME ...]

Each core trains one run at a time. Finished runs are kept in --out, so a second call only reads.
"""

import argparse
import logging
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

from dash_ray.config.files import configure
from dash_ray.config.train import TrainConfig
from dash_ray.engine import prepare
from dash_ray.engine.job import KEEP_FREED_MEMORY
from dash_ray.engine.local import run_locally
from dash_ray.engine.single import SingleRun
from dash_ray.results.run import Run
from dash_ray.storage import Folder
from dash_ray.terminal.tables import print_table

WORKLOAD = Path(__file__).parent / "workloads/cifar100.yaml"
PLAIN = {"method": "deep_ensemble"}
PAPER_RECIPE = {"schedule": "step", "nesterov": False, "weight_decay": 0.0005}
THROUGHOUT = {"sharp_from": 0, "rho1": 1}
# One network on all of CIFAR-100, which it is too small and too briefly trained to fit.
UNDERFIT = {"max_classes": None, "max_images": None, "val_fraction": 0.1, "members": 1}
UNDERFIT |= {"method": "sam", "epochs": 12, "batch_size": 128}
RECIPES: dict[str, dict[str, Any]] = {
    "paper-recipe": PAPER_RECIPE,
    "decay-0.0005": {"weight_decay": 0.0005},
    "decay-0.005": {"weight_decay": 0.005},
}
ROWS: dict[str, dict[str, Any]] = {
    "deep_ensemble": PLAIN,
    **{name: PLAIN | recipe for name, recipe in RECIPES.items()},
    **{f"sam-{x}": THROUGHOUT | {"method": "sam", "rho1": x} for x in (0.1, 0.3, 1)},
    **{f"dash-{x}": THROUGHOUT | {"rho1": x} for x in (0.3, 1)},
    "reversed": THROUGHOUT | {"rho2": -1},
    "tripled": THROUGHOUT | {"rho2": 3},
    "cold": THROUGHOUT | {"tau": 0.15},
    "warm": THROUGHOUT | {"tau": 2},
    "two-radius": THROUGHOUT | {"rho1": 0.7, "form": "two_radius"},
    **{f"late-{x}": {"rho1": x} for x in (0.3, 1, 2)},
    "late-sam-1": {"method": "sam", "rho1": 1},
    "late-gamma": {"rho1": 2, "gamma": 1},
    "defaults": {},
    "underfit-plain": UNDERFIT | PLAIN,
    **{f"underfit-{name}": UNDERFIT | PLAIN | recipe for name, recipe in RECIPES.items()},
    **{f"underfit-late-{x}": UNDERFIT | {"rho1": x} for x in (1, 2)},
    "underfit-defaults": UNDERFIT,
}
SCORES = ("accuracy", "cal_nll", "member_accuracy", "disagreement")


def train(settings: dict[str, Any], out: Path) -> dict[str, Any]:
    logging.disable(logging.WARNING)
    config = configure(TrainConfig, WORKLOAD, settings)
    job = prepare.open_job(config, prepare.open_data(config), Folder.at(out), score_test=False)
    if not Run(job.run).finished:
        run_locally(SingleRun(job))
    return Run(job.run).result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar100")
    parser.add_argument("--out", type=Path, default="runs/study")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=[*ROWS])
    flags = parser.parse_args()
    os.environ.update(KEEP_FREED_MEMORY, OMP_NUM_THREADS="1")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        runs = {
            (name, seed): pool.submit(
                train, ROWS[name] | {"data": flags.data, "seed": seed}, flags.out / f"{name}/{seed}"
            )
            for seed in flags.seeds
            for name in flags.rows
        }
    rows = []
    for name in flags.rows:
        results = [runs[name, seed].result() for seed in flags.seeds]
        scores = [[x["metrics"]["val"].get(score, 0) for x in results] for score in SCORES]
        spread = max(scores[1]) - min(scores[1])
        rows.append([name, *map(fmean, scores), spread, fmean(x["seconds"] for x in results)])
    print_table(["row", *SCORES, "range of cal_nll", "seconds"], rows)


if __name__ == "__main__":
    main()

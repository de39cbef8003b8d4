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
IDEA = {"method": "benchmarks.ideas:Ideas", "rho1": 1}
ROWS: dict[str, dict[str, Any]] = {
    "deep_ensemble": PLAIN,
    "sam-0.1": {"method": "sam", "rho1": 0.1},
    "sam-0.3": {"method": "sam", "rho1": 0.3},
    "sam-1": {"method": "sam", "rho1": 1},
    "dash-0.3": {"rho1": 0.3},
    "dash-1": {"rho1": 1},
    "reversed": {"rho1": 1, "rho2": -1},
    "tripled": {"rho1": 1, "rho2": 3},
    "cold": {"rho1": 1, "tau": 0.15},
    "warm": {"rho1": 1, "tau": 2},
    "two-radius": {"rho1": 0.7, "form": "two_radius"},
    "from-0.7": {"rho1": 1, "sharp_from": 0.7},
    "from-0.7-sam": {"method": "sam", "rho1": 1, "sharp_from": 0.7},
    "from-0.7-wide": {"rho1": 2, "sharp_from": 0.7},
    "from-0.7-wider": {"rho1": 4, "sharp_from": 0.7},
    "from-0.7-narrow": {"rho1": 0.3, "sharp_from": 0.7},
    "ramp": IDEA | {"options": "ramp=1"},
    "late": IDEA | {"options": "start=0.7"},
    "every-4": IDEA | {"options": "every=4"},
    "own-batches": IDEA | {"options": "shared=0.25"},
    "own-batches-late": IDEA | {"options": "shared=0.25", "sharp_from": 0.7},
    "own-batches-sam": IDEA | {"options": "shared=0"},
    "momentum": IDEA | {"options": "start=1,shared=0,look=1"},
    "average": IDEA | {"options": "start=1,shared=0,average=0.25"},
    "cutout": IDEA | {"options": "start=1,shared=0,cutout=0.4"},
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

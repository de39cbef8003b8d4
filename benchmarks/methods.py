"""Every method's step time or scores: python -m benchmarks.methods steps|digits|fashion"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from dash_ray.config.methods import METHODS
from dash_ray.config.train import TrainConfig
from dash_ray.data.feed import Feed
from dash_ray.engine import prepare
from dash_ray.engine.exchange import Exchange
from dash_ray.engine.local import local_device, train_locally
from dash_ray.engine.training import Training
from dash_ray.methods.base import Batch
from dash_ray.models.catalog import multiply_adds
from dash_ray.storage import Folder
from dash_ray.terminal.tables import HEADLINE, print_table

CASES: dict[str, dict[str, Any]] = {name: {"method": name} for name in METHODS} | {
    "dash --form two_radius": {"method": "dash", "form": "two_radius"},
    "dash --gamma 0.5": {"method": "dash", "gamma": 0.5},
    "dice --branched": {"method": "dice", "branched": True},
}
WARM_UP_STEPS = 5  # on a GPU, the graph is captured by then


def steps(folder: Path, model: str, repeats: int, names: list[str]) -> None:
    """The methods take turns, a step each, so that a busy moment slows them all alike."""
    base = TrainConfig(model=(model,), image_size=32, epochs=1000, compile=False, sharp_from=0)
    feed = Feed(prepare.open_data(base), local_device("auto"))
    batch = Batch(*next(feed.training(base.batch_size, 0, 0)))
    trainings = {}
    for name in dict.fromkeys(["sgd", *names]):
        job = prepare.open_job(base.replace(**CASES[name]), feed.dataset, Folder.at(folder / name))
        trainings[name] = Training(job, feed, Exchange(job.config.learners), "benchmark")
    seconds: dict[str, list[float]] = {name: [] for name in trainings}
    warm_up = WARM_UP_STEPS if feed.device.type == "cuda" else 2
    for step in range(warm_up + repeats):
        for name, training in trainings.items():
            started = time.perf_counter()
            training.stepper(step, [batch] * len(training.learners))
            training.learners[0].weights[0].item()  # wait for the device
            seconds[name].append(time.perf_counter() - started)
    times = {name: statistics.median(taken[warm_up:]) for name, taken in seconds.items()}
    work = {
        name: training.method.passes * sum(multiply_adds(x.network) for x in training.learners)
        for name, training in trainings.items()
    }
    rows = []
    for name, training in trainings.items():
        slower, costlier = times[name] / times["sgd"], work[name] / work["sgd"]
        figures = training.method.passes, 1000 * times[name], slower, costlier, slower / costlier
        rows.append([name, len(training.learners), *(f"{figure:.2f}" for figure in figures)])
    print(f"{base.members} × {model}, {base.batch_size} images of 32 px, on {feed.device}")
    print_table(["method", "learners", "passes", "ms", "time", "arithmetic", "gap"], rows)


def scores(folder: Path, split: str, **shared: Any) -> None:
    rows = []
    for name, settings in CASES.items():
        run = train_locally(TrainConfig(members=2, out=str(folder / name), **shared, **settings))
        rows.append([name, *(f"{run.metrics[split][score]:.3f}" for score in HEADLINE)])
    print_table(["method", *HEADLINE], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["steps", "digits", "fashion"])
    parser.add_argument("--model", default="small", help="for steps")
    parser.add_argument("--methods", nargs="+", default=[*CASES], choices=CASES, help="for steps")
    parser.add_argument("--repeats", type=int, default=9, help="for steps")
    parser.add_argument("--data", default="/usr/share/datasets/fashion-mnist", help="for fashion")
    parser.add_argument("--max-images", type=int, default=3000, help="for fashion")
    parser.add_argument("--epochs", type=int, default=12, help="for fashion")
    flags = parser.parse_args()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as scratch:
        if flags.table == "steps":
            steps(Path(scratch), flags.model, flags.repeats, flags.methods)
        elif flags.table == "digits":
            scores(Path(scratch), "val", epochs=20)
        else:
            sizes = {"max_images": flags.max_images, "epochs": flags.epochs, "image_size": 16}
            scores(Path(scratch), "test", data=flags.data, **sizes)


if __name__ == "__main__":
    main()

"""The share of a whole epoch that goes to the exchange, validation and checkpoints."""

import argparse
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from dash_ray.config.train import TrainConfig
from dash_ray.engine import prepare
from dash_ray.engine.exchange import Exchange
from dash_ray.engine.job import KEEP_FREED_MEMORY, Job
from dash_ray.engine.saving import Saver
from dash_ray.engine.training import Training
from dash_ray.engine.worker import Worker
from dash_ray.storage import Folder
from dash_ray.terminal.tables import print_table

WORKERS = 2
PARTS = {
    "exchange, with the wait for the slower peer": [(Exchange, "__call__")],
    "validation": [(Training, "_validate")],
    "checkpoints, with the writing thread": [(Saver, "save"), (Saver, "_write")],
}


def measure(rank: int, job: Job, meeting: str) -> None:
    torch.set_num_threads(max(1, os.cpu_count() // WORKERS))
    dist.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=WORKERS)
    spent: Counter[str] = Counter()

    def timed(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            started = time.perf_counter()
            result = function(*arguments, **options)
            spent[part] += time.perf_counter() - started
            return result

        return call

    for part, places in PARTS.items():
        for owner, name in places:
            setattr(owner, name, timed(part, getattr(owner, name)))
    worker = Worker(torch.device("cpu"))
    report = worker.advance(job, Exchange(WORKERS, dist.group.WORLD))
    worker.settle()
    seconds = report.epochs[0]["seconds"]
    spent["together"] = spent.total()
    rows = ([part, value, f"{value / seconds:.1%}"] for part, value in spent.items())
    print_table([f"worker {rank}, an epoch of {seconds:.1f} s", "seconds", "share"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar100")
    parser.add_argument("--model", default="small")
    fixed = {"members": WORKERS, "compile": False, "sharp_from": 0}
    config = TrainConfig.parse(vars(parser.parse_args()) | fixed)
    os.environ.update(KEEP_FREED_MEMORY)
    with tempfile.TemporaryDirectory() as scratch:
        job = prepare.open_job(config, prepare.open_data(config), Folder.at(scratch) / "run")
        torch.multiprocessing.spawn(measure, (job, f"{scratch}/meeting"), WORKERS)


if __name__ == "__main__":
    main()

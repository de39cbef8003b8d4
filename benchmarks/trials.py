"""What a trial costs beyond its training: our living groups, beside Ray's documented pattern."""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import psutil

from dash_ray.cluster.runtime import connected
from dash_ray.search.folder import Search
from dash_ray.terminal.tables import print_table


def stock_seconds(trials: int) -> float:
    """A TorchTrainer of 2 workers in each trial, with a loop that trains nothing."""
    with connected(library_settings={}), tempfile.TemporaryDirectory() as storage:
        import ray.train
        from ray import tune
        from ray.train.torch import TorchTrainer
        from ray.tune.integration.ray_train import TuneReportCallback

        def trial(config: dict[str, int]) -> None:
            name = f"train-{tune.get_context().get_trial_id()}"
            TorchTrainer(
                lambda: ray.train.report({"loss": 0.0}),
                scaling_config=ray.train.ScalingConfig(
                    num_workers=2, resources_per_worker={"CPU": 0.5}
                ),
                run_config=ray.train.RunConfig(
                    name=name, storage_path=storage, callbacks=[TuneReportCallback()]
                ),
            ).fit()

        started = time.perf_counter()
        results = tune.Tuner(
            trial,
            tune_config=tune.TuneConfig(num_samples=trials, max_concurrent_trials=1),
            run_config=tune.RunConfig(storage_path=storage, verbose=0),
        ).fit()
        assert not results.errors
        return (time.perf_counter() - started) / trials


def megabytes(command: psutil.Process, out: Path) -> list[float]:
    """Of the driver, of all processes, and of the results."""
    family = [command, *command.children(recursive=True)]
    memory = [process.memory_full_info().pss / 1e6 for process in family]
    return [memory[0], sum(memory), sum(x.stat().st_size for x in out.rglob("*.*")) / 1e6]


def ours(trials: int, flags: list[str]) -> None:
    marks, rows = {trials // 8, trials // 4, trials // 2, trials - 1}, []
    with tempfile.TemporaryDirectory() as out:
        words = ["-m", "dash_ray.tune", "--epochs=1", f"--trials={trials}", f"--out={out}", *flags]
        started = time.time()
        with psutil.Popen([sys.executable, *words], stderr=subprocess.PIPE, text=True) as command:
            for count, _ in enumerate((x for x in command.stderr if x.startswith("[")), 1):
                if count in marks:
                    command.suspend()  # so that no file goes while it is counted
                    rows.append([count, *megabytes(command, Path(out))])
                    command.resume()
        ended = sorted(Search.open(out).trials, key=lambda trial: trial.finished_at)
    print_table(["after trial", "driver MB", "all processes MB", "results MB"], rows)
    each = fmean(b.finished_at - a.finished_at for a, b in itertools.pairwise(ended))
    training = fmean(trial.spent("seconds") for trial in ended[1:])
    print(f"dash_ray: the first trial ends after {ended[0].finished_at - started:.1f} s")
    print(
        f"dash_ray: {each:.2f} s for each further one, of which {each - training:.2f} s is overhead"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to tune.")
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--stock-trials", type=int, default=3)
    flags, rest = parser.parse_known_args()
    ours(flags.trials, rest)
    if flags.stock_trials:
        print(f"Stock Ray: {stock_seconds(flags.stock_trials):.1f} s of overhead a trial")


if __name__ == "__main__":
    main()

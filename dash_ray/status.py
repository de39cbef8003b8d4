"""Show how far a run or a search has come."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dash_ray.config.base import Settings
from dash_ray.terminal.command import Command
from dash_ray.terminal.leaders import print_leaders
from dash_ray.terminal.tables import print_scores, print_table

if TYPE_CHECKING:
    from dash_ray.results.run import Run
    from dash_ray.search.folder import Search


@dataclass(frozen=True)
class Status:
    holder: str | None
    """The process that is working in the folder, if any."""
    search: "Search | None"
    runs: "list[Run]"
    """The run itself, a search's unfinished trials, or all the runs of a comparison."""


def status(folder: str | os.PathLike[str]) -> Status:
    """Show the progress and the leaders of a run, a search or a comparison, without Ray."""
    from dash_ray.results.folder import read_manifest
    from dash_ray.results.lock import holder
    from dash_ray.results.run import Run, runs_within
    from dash_ray.search.folder import Search
    from dash_ray.storage import Folder

    place = Folder.at(folder)
    if read_manifest(place)["kind"] != "tune":
        return Status(holder(place), None, runs_within(place))
    search = Search.open(folder)
    running: list[Run] = [search.run(trial) for trial in search.trials if trial.state == "running"]
    return Status(holder(place), search, [run for run in running if run.started])


def show(state: Status) -> None:
    print(f"In use by {state.holder}." if state.holder else "No job is working here now.")
    if state.search is not None:
        print_leaders(state.search)
    rows = []
    for run in state.runs:
        history = run.history
        scores = history[-1]["val"] if history else {}
        done = f"{len(history)}/{run.config.epochs}"
        rows.append([run.folder, done, scores.get("accuracy"), scores.get("cal_nll")])
    if rows:
        print_table(["run", "epochs", "val accuracy", "val cal_nll"], rows)
    if len(state.runs) == 1 and state.runs[0].finished:
        print_scores(state.runs[0].metrics)


COMMAND = Command(status, Settings, show, ("folder", "The --out of train, tune or compare."))

if __name__ == "__main__":
    COMMAND.main()

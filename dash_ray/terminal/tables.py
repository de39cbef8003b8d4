"""Tables for a terminal or a job's log. Cells are plain text, never markup."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

LOG_WIDTH = 250
HEADLINE = ("accuracy", "nll", "cal_nll", "brier", "ece", "member_accuracy", "disagreement")


def cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, list | tuple):
        return ",".join(map(cell, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in columns), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(cell, row))
    width = None if sys.stdout.isatty() else LOG_WIDTH
    Console(width=width, markup=False, emoji=False, highlight=False).print(table)


def print_scores(metrics: Mapping[str, Mapping[str, float]]) -> None:
    """The main scores of each split."""
    if metrics:
        rows = ([split, *map(scores.get, HEADLINE)] for split, scores in metrics.items())
        print_table(["split", *HEADLINE], rows)

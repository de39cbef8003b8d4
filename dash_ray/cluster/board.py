"""The actor through which orders reach living workers, and their answers come back.

It lives beside the driver, so it outlasts any worker. An order is always "train the job's next
epoch", which is safe to repeat: workers that come back pick the job up from its checkpoint.
"""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dash_ray.engine.job import Job, Report
from dash_ray.errors import Diverged, TrainingError, UserError

MAX_LOSSES = 3
"""In a row, without an epoch between them. Beyond that the job itself is the likely cause."""
NOTICE_SECONDS = 30.0

Outcome = Report | UserError


class Order(NamedTuple):
    job: Job
    workers: int
    """How many of the group's workers take part."""


class Note(NamedTuple):
    level: int
    text: str


class Progress(NamedTuple):
    label: str
    share: float


class Crew:
    """A group's workers, from one start by Ray Train until one of them is lost."""

    def __init__(self, size: int) -> None:
        self.orders: list[asyncio.Queue[Order | None]] = [asyncio.Queue() for _ in range(size)]
        self.replies: asyncio.Queue[tuple[int, Outcome] | None] = asyncio.Queue()
        self.joined = 0

    async def carry_out(self, order: Order) -> Outcome | None:
        """None if the crew is lost first."""
        for orders in self.orders:
            orders.put_nowait(order)
        outcomes: dict[int, Outcome] = {}
        while len(outcomes) < len(self.orders):
            if (reply := await self.replies.get()) is None:
                return None
            rank, outcome = reply
            if ends_crew(outcome):  # the others wait for that worker, and will never answer
                return outcome
            outcomes[rank] = outcome
        return outcomes[0]

    def disband(self) -> None:
        for orders in self.orders:
            orders.put_nowait(None)
        self.replies.put_nowait(None)


def ends_crew(outcome: Outcome) -> bool:
    return not isinstance(outcome, Report | Diverged)


@dataclass
class Line:
    """What is known of one group."""

    size: int
    needs: str
    controller: Any = None
    order: Order | None = None
    crew: Crew | None = None
    gathering: dict[str, Crew] = field(default_factory=dict)
    has_worked: bool = False
    losses: list[str] = field(default_factory=list)
    error: UserError | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    def replace_crew(self, crew: Crew | None) -> None:
        if self.crew is not None:
            self.crew.disband()
        self.crew, self.has_worked = crew, self.has_worked or crew is not None
        self.changed.set()


class Board:
    def __init__(self, wait_minutes: float) -> None:
        self._wait_minutes = wait_minutes
        self._lines: dict[int, Line] = {}
        self._news: asyncio.Queue[Note | Progress] = asyncio.Queue()

    # For the driver and its trials.

    async def open(self, group: int, size: int, needs: str) -> None:
        self._lines[group] = Line(size, needs)

    async def assign(self, group: int, order: Order) -> None:
        self._lines[group].order, self._lines[group].losses = order, []

    async def advance(self, group: int) -> Outcome:
        line = self._lines[group]
        assert line.order is not None
        async with line.turn:
            while isinstance(crew := await self._crew(line), Crew):
                if (outcome := await crew.carry_out(line.order)) is not None:
                    line.losses = []
                    if ends_crew(outcome) and line.crew is crew:
                        line.replace_crew(None)
                    return outcome
            return crew

    async def close(self, group: int, error: UserError) -> None:
        """Whoever waits for the group, now or later, gets the error."""
        line = self._lines[group]
        line.error = line.error or error
        line.replace_crew(None)
        if line.controller is not None:
            # Unlike a kill, this also withdraws the group's request to the autoscaler.
            line.controller.abort.remote()

    async def controller(self, group: int) -> Any:
        return self._lines[group].controller

    async def news(self) -> list[Note | Progress]:
        first = await self._news.get()
        return [first, *(self._news.get_nowait() for _ in range(self._news.qsize()))]

    # For workers and their controllers.

    async def adopt(self, group: int, controller: Any) -> None:
        self._lines[group].controller = controller

    async def is_closed(self, group: int) -> bool:
        return self._lines[group].error is not None

    async def tell(self, item: Note | Progress) -> None:
        self._news.put_nowait(item)

    async def next_order(
        self, group: int, start: str, rank: int, outcome: Outcome | None
    ) -> Order | None:
        """A worker's answer to its last order, or with None, its arrival."""
        line = self._lines[group]
        crew = line.gathering.setdefault(start, Crew(line.size))
        if outcome is None:
            crew.joined += 1
            if crew.joined == line.size and line.error is None:
                line.replace_crew(crew)
        else:
            crew.replies.put_nowait((rank, outcome))
        return None if outcome and ends_crew(outcome) else await crew.orders[rank].get()

    async def lose(self, group: int, reason: str) -> None:
        line = self._lines[group]
        if line.crew is not None and line.order is not None:
            text = f"{line.order.job.label} lost a worker, and resumes from its last checkpoint."
            await self.tell(Note(logging.WARNING, text))
        line.losses.append(reason)
        line.replace_crew(None)

    async def _crew(self, line: Line) -> Crew | UserError:
        began = stalled = noticed = time.monotonic()
        while line.error is None:
            if len(line.losses) >= MAX_LOSSES and not line.has_worked:
                return UserError(f"The workers cannot start: {line.losses[-1]}")
            if len(line.losses) >= MAX_LOSSES:
                return TrainingError(
                    f"A worker died {MAX_LOSSES} times in one epoch, perhaps out of memory: "
                    f"{line.losses[-1]}"
                )
            if line.crew is not None:
                return line.crew
            now = time.monotonic()
            if any(other.crew for other in self._lines.values()):
                stalled = now  # its resources will come free
            if now - stalled > 60 * self._wait_minutes:
                return UserError(
                    f"Gave up after {self._wait_minutes:g} minutes of waiting for {line.needs}. "
                    "See `ray status`; lower --workers or raise --wait-minutes."
                )
            if now - noticed > max(NOTICE_SECONDS, (now - began) / 2):
                noticed = now
                await self.tell(Note(logging.INFO, f"Still waiting for {line.needs}."))
            line.changed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(line.changed.wait(), 1)
        return line.error

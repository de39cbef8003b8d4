"""The actor through which orders reach living workers, and their answers come back.

It lives beside the driver, so it outlasts any worker, and repeats an order after a loss.
"""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import ray

from dash_ray.cluster.orders import Note, Order, Outcome, Progress, ends_crew
from dash_ray.errors import TrainingError, UserError

MAX_LOSSES = 3
"""In a row, without an epoch between them. Beyond that the job itself is the likely cause."""
MAX_LOSSES_WITH_NODES = 10
"""The same while nodes die too, as spot nodes do."""
NOTICE_SECONDS = 30.0
STALL_SECONDS = 300.0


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
            if ends_crew(outcome):
                return outcome
            outcomes[rank] = outcome
        return outcomes[0]

    def disband(self) -> None:
        for orders in self.orders:
            orders.put_nowait(None)
        self.replies.put_nowait(None)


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
    dead_nodes: int = 0
    """At the first of those losses."""
    error: UserError | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    def replace_crew(self, crew: Crew | None) -> None:
        if self.crew is not None:
            self.crew.disband()
        self.crew, self.has_worked = crew, self.has_worked or crew is not None
        self.changed.set()

    def failure(self) -> UserError | None:
        """Why there is no use in waiting for another crew, if so."""
        count = len(self.losses)
        if count < MAX_LOSSES or (
            count < MAX_LOSSES_WITH_NODES and _dead_nodes() > self.dead_nodes
        ):
            return None
        if not self.has_worked:
            return UserError(f"The workers cannot start: {self.losses[-1]}")
        return TrainingError(
            f"A worker died {count} times in one epoch, perhaps out of memory: {self.losses[-1]}"
        )


def _dead_nodes() -> int:
    return sum(not node["Alive"] for node in ray.nodes())


class Board:
    def __init__(self, wait_minutes: float) -> None:
        self._wait_minutes = wait_minutes
        self._lines: dict[int, Line] = {}
        self._stepping: set[str] = set()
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
                if (outcome := await self._watched(crew, line.order)) is not None:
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
        if isinstance(item, Progress):
            self._stepping.add(item.label)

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
        line.dead_nodes = line.dead_nodes if line.losses else _dead_nodes()
        line.losses.append(reason)
        line.replace_crew(None)

    async def _watched(self, crew: Crew, order: Order) -> Outcome | None:
        epoch, label = asyncio.ensure_future(crew.carry_out(order)), order.job.label
        while not epoch.done():
            self._stepping.discard(label)
            await asyncio.wait([epoch], timeout=STALL_SECONDS)
            if not epoch.done() and label not in self._stepping:
                text = (
                    f"{label} has made no step for {STALL_SECONDS / 60:g} minutes. Its workers may "
                    "be decoding, compiling or scoring, or be unable to reach each other."
                )
                await self.tell(Note(logging.WARNING, text))
        return epoch.result()

    async def _crew(self, line: Line) -> Crew | UserError:
        began = stalled = noticed = time.monotonic()
        while line.error is None:
            if failure := line.failure():
                return failure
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

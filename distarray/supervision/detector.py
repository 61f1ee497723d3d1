"""What one rank concludes from the reports of all: to warn, to end the job, or that it is over."""

import os
import time
from typing import Any

from distarray.settings import config
from distarray.supervision import failure
from distarray.supervision.deadlock import Fault, Report, describe_ranks, find_fault
from distarray.supervision.lines import ADVICE
from distarray.supervision.parting import TITLE, Parting

REPORT_SECONDS = 1.0
_CONFIRM_SECONDS = 1.5
"""A fault counts once the ranks involved have repeated it, this long after it was first seen."""

_ADVICE = (
    "Every rank of a mesh must make the same calls on sharded arrays, in the same order. Look for "
    "one under `if rank == 0:`, for an early exit, for a condition that differs between ranks, or "
    "for a caught error that only some ranks raised, as a warning that is made an error is."
)


def print_message(title: str, lines: list[str], advice: str) -> None:
    text = "\n".join([f"distarray: {title}", *[f"  {line}" for line in lines], advice, ""])
    os.write(2, text.encode())  # Whatever has become of sys.stderr.


def warn_of_wait(lines: list[str]) -> None:
    print_message(
        f"warning: a wait has lasted over {config.wait_warning:g} s",
        lines,
        "The job goes on, as a rank may only be slow. DISTARRAY_WAIT_WARNING sets the time.",
    )


class Detector:
    """The latest report of each rank of a watch, and what follows from them."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._reports: dict[int, Report] = {}
        self._received: dict[int, float] = {}
        self._changed: dict[int, float] = {}
        self._candidate: Fault | None = None
        self._first_seen = 0.0
        self._unchecked = self._warned = False
        self.parting = Parting()

    def receive(self, kind: str, rank: int, content: Any) -> None:
        """Take note of a rank's "report", "digests" or "lines"."""
        if kind == "digests":
            self.parting.receive(rank, content)
        elif kind == "lines":
            self.parting.answers[rank] = content
        else:
            self._receive_report(rank, content)

    def _receive_report(self, rank: int, report: Report | None) -> None:
        """None repeats the rank's last."""
        self._received[rank], self._unchecked = time.monotonic(), True
        if report and self._reports.get(rank) != report:
            self._reports[rank], self._changed[rank] = report, self._received[rank]

    def check(self) -> bool:
        """End the job if it is at fault; else tell whether all ranks have left."""
        over = self._unchecked and self._check_reports()
        # Different collective calls give different digests too, but have a better message.
        if not self._candidate and (verdict := self.parting.verdict()):
            print_message(f"{TITLE}; ending the job", verdict, ADVICE)
            failure.abort(1)
        return over and not self.parting.suspects

    def _check_reports(self) -> bool:
        self._unchecked, reports = False, self._reports
        over = sum([report.left for report in reports.values()]) == self._size
        fault = find_fault(reports)
        if fault != self._candidate:
            self._candidate, self._first_seen = fault, time.monotonic()
        if fault and (over or self._confirmed(fault)):
            lines = [*describe_ranks(self._fresh(fault.involved)), *fault.details]
            print_message(f"{fault.title}; ending the job", lines, _ADVICE)
            failure.abort(1)
        waits = [
            self._received[k] - self._changed[k] for k, report in reports.items() if report.wait
        ]
        if max(waits, default=0) > config.wait_warning and not (self._warned or fault):
            self._warned = True
            warn_of_wait(describe_ranks(self._fresh(frozenset())))
        return over

    def _confirmed(self, fault: Fault) -> bool:
        due = self._first_seen + _CONFIRM_SECONDS
        waiting = [rank for rank in fault.involved if self._reports[rank].wait]
        return all([self._received[rank] > due for rank in waiting])

    def _fresh(self, involved: frozenset[int]) -> dict[int, Report]:
        """The reports, without those of ranks that may have moved on since."""
        recently = time.monotonic() - 3 * REPORT_SECONDS
        return {
            rank: report
            for rank, report in self._reports.items()
            if report.left or rank in involved or self._received[rank] > recently
        }

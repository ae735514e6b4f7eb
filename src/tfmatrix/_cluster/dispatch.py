"""Keep a limited number of jobs at the scheduler, and follow each to its end."""

import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tfmatrix._cluster.bundle import read_outcomes
from tfmatrix._cluster.scheduler import QUOTA, STALLED, GpuKind, JobRequest, JobState, Scheduler, Stage
from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.progress import Progress
from tfmatrix._engine.containers import Finished

_SHORTEST_PAUSE = 0.3
_PATIENCE = 120
"""The most seconds to wait for a scheduler that does not answer, or for the output of a job that has ended."""


@dataclass(frozen=True)
class Limits:
    at_once: int
    wait: float
    """The most seconds in a queue that does not move."""
    pull: float


@dataclass(frozen=True)
class Ended:
    request: JobRequest
    state: JobState
    """It has a fault if there are no outcomes."""
    outcomes: Sequence[Finished | None] = ()


@dataclass
class _Active:
    request: JobRequest
    state: JobState
    since: float
    """When it reached the stage that it is in."""


def _failed(request: JobRequest, fault: StepError, node: str = "") -> Ended:
    return Ended(request, JobState(Stage.FAILED, node, fault))


def _in_words(state: JobState) -> str:
    text = str(state.stage)
    if state.node:
        text += f" on {state.node}"
    if state.fault:
        text += f": {str(state.fault)[:160]}"
    return text


class Dispatcher:
    def __init__(
        self, scheduler: Scheduler, requests: Sequence[JobRequest], limits: Limits, progress: Progress
    ) -> None:
        self._scheduler = scheduler
        self._limits = limits
        self._progress = progress
        self._patience = min(_PATIENCE, limits.wait)
        self._unsent: dict[GpuKind | None, deque[JobRequest]] = {}
        for request in requests:
            self._unsent.setdefault(request.kind, deque()).append(request)
        self._jobs_left = Counter(request.image for request in requests)
        self._active: dict[str, _Active] = {}
        self._is_over_quota = False
        self._last_moved: dict[GpuKind | None, float] = {}
        self._last_answer = self._last_change = time.monotonic()

        # A job may have to wait for all our other jobs, as there may be only one GPU.
        longest = max((request.seconds for request in requests), default=0)
        self._lifetime = min(limits.at_once, len(requests)) * (limits.wait + limits.pull + longest)

    def rounds(self) -> Iterator[list[Ended]]:
        """Yield the jobs that have ended after each look at the scheduler, even if none has."""
        while self._unsent or self._active:
            ended = self._submit()
            if self._active:
                quiet_seconds = time.monotonic() - self._last_change
                time.sleep(min(max(quiet_seconds / 10, _SHORTEST_PAUSE), self._scheduler.longest_pause))
            finished = self._look()
            ended += finished.values()
            yield ended + self._unsent_of_stalled_kinds(ended)
            if finished:
                self._is_over_quota = False
                with suppress(HostError):  # closing the scheduler tries again
                    self._scheduler.remove(finished)
            for one in ended:
                self._count_off(one.request)

    def _count_off(self, request: JobRequest) -> None:
        self._jobs_left[request.image] -= 1
        if not self._jobs_left[request.image]:
            self._scheduler.release(request.image)

    def _submit(self) -> list[Ended]:
        """Start jobs up to the limit, and return those that were refused. Each kind of GPU gets an equal share."""
        refused = []
        stop = time.monotonic() + self._scheduler.longest_pause
        while self._unsent and len(self._active) < self._limits.at_once and not self._is_over_quota:
            busy = Counter(job.request.kind for job in self._active.values())
            kind = min(self._unsent, key=busy.__getitem__)
            request = self._unsent[kind][0]
            try:
                name = self._scheduler.submit(request, self._lifetime)
            except StepError as fault:
                if fault.code == QUOTA and self._active:  # there is room again when one of our own jobs ends
                    self._is_over_quota = True
                    break
                refused.append(_failed(request, fault))
            else:
                self._last_change = time.monotonic()
                self._active[name] = _Active(request, JobState(Stage.QUEUED), self._last_change)
                self._progress.step(request.title, Stage.QUEUED)
                if not busy[kind]:
                    self._last_moved[kind] = self._last_change
            self._unsent[kind].popleft()
            if not self._unsent[kind]:
                del self._unsent[kind]
            if time.monotonic() > stop:
                break
        return refused

    def _look(self) -> dict[str, Ended]:
        """Ask the scheduler about our jobs, and return those that have ended."""
        if not self._active:
            return {}
        try:
            states = self._scheduler.states(self._active)
        except HostError:
            if time.monotonic() > self._last_answer + self._patience:
                raise
            return {}
        self._last_answer = time.monotonic()
        for name, state in states.items():
            self._update(self._active[name], state)
        ended = {}
        for name in states:
            end = self._end_of(name, self._active[name])
            if end:
                ended[name] = end
                del self._active[name]
        return ended

    def _update(self, job: _Active, state: JobState) -> None:
        now = time.monotonic()
        if state.stage is not job.state.stage:
            job.since = self._last_change = now
        if state.stage is not Stage.QUEUED:
            self._last_moved[job.request.kind] = now
        if _in_words(state) != _in_words(job.state) and state.stage not in (Stage.DONE, Stage.FAILED):
            self._progress.step(job.request.title, _in_words(state))
        job.state = state

    def _end_of(self, name: str, job: _Active) -> Ended | None:
        if job.state.stage is Stage.FAILED:
            return Ended(job.request, job.state)
        if job.state.stage is Stage.DONE:
            try:
                return Ended(job.request, job.state, read_outcomes(self._scheduler.output(name)))
            except (HostError, StepError) as error:
                if time.monotonic() < job.since + self._patience:  # a shared file system may show the file late
                    return None
                return _failed(job.request, StepError(str(error), error.code or "node-lost"), job.state.node)
        fault = self._why_overdue(job)
        if fault:
            return _failed(job.request, fault, job.state.node)
        return None

    def _why_overdue(self, job: _Active) -> StepError | None:
        limits = self._limits
        now = time.monotonic()
        cause = str(job.state.fault or "")
        if job.state.stage is Stage.QUEUED:
            code = STALLED
            last_moved = self._last_moved[job.request.kind]
            if job.state.fault and job.state.fault.code == QUOTA:  # our jobs on any kind of GPU may be using it up
                code = QUOTA
                last_moved = max(self._last_moved.values())
            if now > last_moved + limits.wait:
                return StepError(f"The job did not start in {limits.wait:g} s; --wait allows more. {cause}", code)
        elif job.state.stage is Stage.STARTING:
            if now > job.since + limits.pull:
                message = f"The container did not start in {limits.pull:g} s; --timeout allows more. {cause}"
                return StepError(message, "job-timed-out")
        elif now > job.since + limits.pull + job.request.seconds:
            return StepError("The job did not end in its time.", "job-timed-out")
        return None

    def _unsent_of_stalled_kinds(self, ended: Sequence[Ended]) -> list[Ended]:
        """Give up the jobs that would only wait in the same queue."""
        given_up = []
        for one in ended:
            fault = one.state.fault
            if fault and fault.code in (STALLED, QUOTA):
                for request in self._unsent.pop(one.request.kind, ()):
                    given_up.append(_failed(request, fault))
                    self._count_off(request)
        return given_up

"""One topic's stamps, made continuous with the help of the times at which they arrived."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median_low

import numpy as np

from tunnel_slam.sensors import SECOND_NS

HISTORY, REMEMBERED = 512, 100_000  # messages
JITTER = SECOND_NS // 50
DELAY = 0.35 * SECOND_NS  # by which one message may arrive sooner or later than its neighbours
LONGEST_HOLE = 30 * SECOND_NS  # that stamps may claim while arrivals are not in real time
LATEST_STRAGGLER = 3 * SECOND_NS
RECENT = 2 * SECOND_NS
HOLE = SECOND_NS


@dataclass(frozen=True)
class Step:
    arrival_ns: int
    size_ns: int  # negative: the stamps went back


class Clock:
    """A stamp that its arrival belies starts a new epoch, which goes on where the last one ended.

    A single wild stamp is an epoch of one message. Sensors on one clock share their steps.
    """

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.tally: Counter[str] = Counter()  # messages, repeated, reordered, holes
        self.longest_hole_ns = 0
        self.looped = False  # the last message was one of long ago, again
        self.went_back = False  # it began an epoch of much earlier stamps
        self.history: deque[tuple[int, int]] = deque(maxlen=HISTORY)  # arrival and time, in order
        self.shift_ns = 0  # from stamps to times
        self._epochs: Counter[int] = Counter()
        self._recent_shifts: deque[int] = deque(maxlen=5)
        self._seen: dict[int, int] = {}
        self._order: deque[int] = deque()

    @property
    def period_ns(self) -> float | None:
        """The usual interval. Holes do not count, but the pauses between bursts do."""
        if len(self.history) < 2:
            return None
        gaps = np.diff([time for _, time in self.history])
        return float(gaps[gaps <= max(1.5 * np.quantile(gaps, 0.9, method="lower"), 1)].mean())

    @property
    def usual_shift_ns(self) -> int:
        """From most of the stamps to their times."""
        return self._epochs.most_common(1)[0][0] if self._epochs else 0

    @property
    def present_shift_ns(self) -> int:
        """Likewise, of the last few."""
        return median_low(self._recent_shifts)

    def time_of(
        self, stamp_ns: int, arrival_ns: int, mark: int, others: Iterable["Clock"]
    ) -> int | None:
        """None for a repeat: a message with the stamp and the `mark` of an earlier one."""
        stamp_ns = stamp_ns or arrival_ns * (stamp_ns in self._seen)
        key = hash((stamp_ns, mark)) if stamp_ns else 0
        self.looped = key in self._seen and self.history[-1][1] - self._seen[key] > RECENT
        self.went_back = False
        if key in self._seen:
            self.tally["repeated"] += 1
            return None
        if self.history:
            shift = self._fitting_shift(stamp_ns, arrival_ns, others)
            if shift != self.shift_ns:
                self.steps.append(Step(arrival_ns, self.shift_ns - shift))
                self.went_back = shift > self.shift_ns + RECENT and shift not in self._epochs
                self.shift_ns = shift
        self._enter(key, arrival_ns, stamp_ns + self.shift_ns)
        return stamp_ns + self.shift_ns

    def _enter(self, key: int, arrival_ns: int, time_ns: int) -> None:
        self._seen[key] = time_ns
        self._order.append(key)
        if len(self._order) > REMEMBERED:
            del self._seen[self._order.popleft()]
        self._epochs[self.shift_ns] += 1
        self._recent_shifts.append(self.shift_ns)
        self.tally["messages"] += 1
        gap = time_ns - self.history[-1][1] if self.history else 0
        if gap > HOLE and gap > 2.5 * (self.period_ns or gap):
            self.tally["holes"] += 1
            self.longest_hole_ns = max(self.longest_hole_ns, gap)
        if gap >= 0:
            self.history.append((arrival_ns, time_ns))
        else:
            self.tally["reordered"] += 1

    def _fitting_shift(self, stamp_ns: int, arrival_ns: int, others: Iterable["Clock"]) -> int:
        """The present one, a recent step undone, another sensor's step, or a new one."""
        shifts = [self.shift_ns]
        for clock in others:
            if clock.steps and abs(arrival_ns - clock.steps[-1].arrival_ns) < RECENT:
                size = clock.steps[-1].size_ns
                shifts.append(self.shift_ns + (size if clock is self else -size))
        shifts = [shift for shift in shifts if self._possible(stamp_ns + shift, arrival_ns)]
        if shifts == [self.shift_ns]:
            return self.shift_ns
        if not shifts and self._possible(stamp_ns, arrival_ns):
            return 0
        expected = self._expected(arrival_ns) - stamp_ns
        return min(shifts, key=lambda shift: abs(shift - expected), default=expected)

    @property
    def _pace(self) -> float:
        """Seconds of stamps in a second of arrivals; not 1 in a replay at another rate."""
        (first_arrival, first), (last_arrival, last) = self.history[0], self.history[-1]
        return (last - first) / max(last_arrival - first_arrival, 1)

    def _possible(self, time_ns: int, arrival_ns: int) -> bool:
        last_arrival, newest = self.history[-1]
        ahead = time_ns - newest
        if 0 < ahead < DELAY:
            return True
        if ahead > 0:
            waited, pace = arrival_ns - last_arrival, self._pace
            if abs(pace - 1) > 0.03:
                return ahead < LONGEST_HOLE + max(pace, 1) * waited
            least_lag = min(arrival - time for arrival, time in self.history)
            return time_ns + least_lag - arrival_ns < DELAY + 0.05 * waited
        period = self.period_ns or DELAY
        if -ahead < JITTER and period < 2 * JITTER:
            return True
        if time_ns < self.history[0][1]:
            return -ahead < DELAY
        in_a_gap = min(abs(time_ns - time) for _, time in self.history) > 0.6 * period
        return in_a_gap and -ahead < LATEST_STRAGGLER

    def _expected(self, arrival_ns: int) -> int:
        """Sensors run evenly, so the next period is likelier than what a shaky arrival says."""
        (last_arrival, newest), period = self.history[-1], self.period_ns
        waited: float = max(arrival_ns - last_arrival, 1)
        if not period:
            return newest + round(min(waited, LONGEST_HOLE))
        waited *= float(np.clip(self._pace, 0.01, 100))
        periods = round(waited / period) if waited > period + DELAY / 2 else 1
        return newest + round(periods * period)

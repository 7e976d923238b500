"""The order of arrival, in a bag whose recorder's clock may have stepped back."""

import numpy as np

from tunnel_slam.geometry import Array

SMALLEST_STEP_NS = 50_000_000  # a recorder's threads disorder its log by less
WINDOW = 200  # messages on each side of a step that are asked


def _fell_together(times: Array, topics: Array, at: int, step: int) -> bool:
    """A topic that is too slow to show the step has no say."""
    start, votes = max(0, at - WINDOW), 0
    before, after = slice(start, at), slice(at, at + WINDOW)
    for topic in np.intersect1d(topics[before], topics[after]):
        earlier = times[before][topics[before] == topic]
        if times[after][topics[after] == topic][0] < earlier[-1]:
            votes += 1
        elif len(earlier) > 1 and 2 * np.diff(earlier).max() < step:
            votes -= 1
    return votes > 0


def continuous(times: Array, topics: Array) -> Array:
    """Log times in the order of writing, with the clock's steps back taken out.

    A script that writes one topic after another steps back too, but never within a topic.
    """
    intervals = np.diff(times)
    drops = np.flatnonzero(intervals < -SMALLEST_STEP_NS) + 1
    if not len(drops):
        return times
    by_topic = np.argsort(topics, kind="stable")
    falls = (np.diff(times[by_topic]) < 0) & (np.diff(topics[by_topic]) == 0)
    fallen = np.sort(by_topic[1:][falls])
    if len(fallen) > len(times) // 10 + len(np.unique(topics)):  # the bag is shuffled
        return times
    drops = drops[np.searchsorted(fallen, drops) < np.searchsorted(fallen, drops + WINDOW)]
    shifts = np.zeros_like(times)
    for at in drops.tolist():
        lasting = times[max(0, at - 2) : at].min() > times[at : at + 2].max()  # no lone wild time
        if lasting and _fell_together(times, topics, at, -intervals[at - 1]):
            usual = np.median(intervals[max(0, at - WINDOW) : at + WINDOW].clip(1))
            shifts[at] = int(usual) - intervals[at - 1]
    return times + shifts.cumsum()

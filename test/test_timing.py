"""Stamps and arrival times in; times on the LiDAR's clock out."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunnel_slam.inputs.timing import Timing, spread_evenly

S, HOST = 10**9, 1_750_000_000 * 10**9
PERIODS = {"points": S // 10, "imu": S // 100, "image": S // 20}
LATENCIES = {"points": 0.115, "imu": 0.001, "image": 0.02}
SEEDS = st.integers(0, 10**6)


def traffic(seed, seconds=4):
    """(arrival, kind, true time) in order of arrival."""
    rng = np.random.default_rng(seed)
    return sorted(
        (time + round((LATENCIES[kind] + rng.exponential(0.001)) * S), kind, time)
        for kind, period in PERIODS.items()
        for time in range(HOST, HOST + seconds * S, period)
    )


def timed(messages, stamp_of, timing=None):
    """Each kind's errors in seconds, on the LiDAR's first clock; NaN for one that is dropped."""
    timing, errors = timing or Timing(), {kind: [] for kind in PERIODS}
    for arrival, kind, time in messages:
        duration = S // 10 * (kind == "points")
        found = timing.time_of(kind, stamp_of(kind, time), arrival, time, duration)
        if kind == "points":
            timing.relate()
        due = time + stamp_of("points", HOST) - HOST + timing.offsets_ns[kind]
        errors[kind].append(np.nan if found is None else (found - due) / S)
    return {kind: np.array(values) for kind, values in errors.items()}


@given(SEEDS, st.sampled_from([-37, 37, 3, -3600, 291 - HOST // S]), st.booleans())
def test_other_clocks_are_related_through_arrival(seed, offset, imu_too):
    own = ("points", "imu") if imu_too else ("points",)
    errors = timed(traffic(seed, 2), lambda kind, time: time + offset * S * (kind in own))
    assert not errors["points"].any()
    assert np.abs(errors["imu"][60:]).max() <= (0 if imu_too else 0.025)
    assert np.abs(errors["image"][12:]).max() < (0.01 if imu_too else 0.025)


@given(SEEDS, st.just(1) | st.floats(0.1, 20), st.floats(0, 1.5))
def test_one_clock_is_left_alone_at_any_pace_of_replay_and_on_a_slow_link(seed, pace, slow):
    later = 0 if pace == 1 else 10**8 * S
    messages = sorted(
        (
            later + HOST + round((arrival - HOST + slow * S * (kind == "image")) / pace),
            kind,
            time,
        )
        for arrival, kind, time in traffic(seed, 3)
        if not 1.0 * S < time - HOST < 1.7 * S
    )
    timing = Timing()
    assert not any(e.any() for e in timed(messages, lambda _, time: time, timing).values())
    assert timing.problems() == []


@given(
    SEEDS,
    st.floats(-1e6, -0.03) | st.floats(31, 1e9),
    st.floats(1, 2),
    st.sampled_from([0.11, 1, 9]),
)
def test_steps_and_wild_stamps_leave_time_continuous(seed, step, when, lasting):
    def stamp_of(kind, time):
        return time + round(step * S) * (
            kind != "image" and 0 < (time - HOST) / S - when <= lasting
        )

    timing = Timing()
    errors = timed(traffic(seed), stamp_of, timing)
    assert max(np.abs(values).max() for values in errors.values()) < 0.001
    assert [problem.split(",")[0] for problem in timing.problems()] == [
        "the LiDAR's stamps jump",
        "the IMU's stamps jump",
    ]


@given(SEEDS)
def test_repeats_are_dropped_and_stragglers_keep_their_time(seed):
    rng, messages = np.random.default_rng(seed), traffic(seed)
    late = [
        (
            arrival + round(rng.uniform(0, 0.3) * S * (rng.random() < 0.1 < (time - HOST) / S)),
            k,
            time,
        )
        for arrival, k, time in messages
    ]
    again = [(a + round(rng.uniform(0.4, 3) * S), k, t) for a, k, t in messages[::9]]
    errors = np.concatenate(list(timed(sorted(late + again), lambda _, time: time).values()))
    assert np.isnan(errors).sum() == len(again)
    assert not np.nan_to_num(errors).any()


@pytest.mark.parametrize(("replayed", "restarts"), [(True, True), (False, False)])
def test_a_replay_that_loops_is_told_from_a_robots_clock_that_steps(replayed, restarts):
    timing, seen = Timing(), []
    for number in range(40):
        stamp = HOST + number * S // 10 - 37 * S * (number >= 30)
        timing.time_of("points", stamp, HOST + (number + 1) * S // 10 + 10**16 * replayed, number)
        seen.append(timing.replay_restarted)
    assert np.flatnonzero(seen).tolist() == [30] * restarts


@given(st.integers(1, 12), st.integers(0, 200_000))
def test_bursts_stamped_on_arrival_are_spread_out(burst, spacing):
    true = HOST + np.arange(1, 3 * burst + 1) * S // 100
    stamps = true[burst - 1 :: burst].repeat(burst) + np.tile(np.arange(burst), 3) * spacing
    before = HOST + (burst - 1) * spacing
    assert np.abs(spread_evenly(stamps.tolist(), before) - true).max() <= burst * spacing + 1

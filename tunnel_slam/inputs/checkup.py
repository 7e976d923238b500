"""A quick look at a recording: what a run would find in it, and what to mend."""

import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import starmap, takewhile
from pathlib import Path

from tunnel_slam.errors import InputError
from tunnel_slam.formats.bags import Bag
from tunnel_slam.formats.clouds import read_cloud
from tunnel_slam.inputs.intake import Intake
from tunnel_slam.inputs.inventory import cues, inventory, suspicions
from tunnel_slam.inputs.recording import letters, scans_in
from tunnel_slam.inputs.timing import SENSORS, Timing
from tunnel_slam.inputs.topics import input_topics
from tunnel_slam.sensors import SECOND_NS, Rig
from tunnel_slam.settings import Settings, Topics

OPENED_CLOUDS = 12
MOST_LISTED = 40  # topics
PATIENCE = 3.0  # seconds for each of the two passes
LOSSY = 0.02  # share of the messages


@dataclass
class Checkup:
    facts: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    refusal: str = ""  # why `run` would stop

    def warn(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)


def _open_first_messages(bag: Bag, topics: Topics, intake: Intake, found: Checkup) -> None:
    """Until each sensor has been seen beside the LiDAR."""
    deadline, clouds = time.monotonic() + PATIENCE, 0
    arrivals = starmap(intake.decode, letters(bag, topics))
    for arrival in takewhile(lambda _: time.monotonic() < deadline, arrivals):
        if isinstance(arrival.content, InputError):
            found.warn(str(arrival.content))
        else:
            intake.admit(arrival)
        if (clouds := clouds + (arrival.kind == "points")) >= OPENED_CLOUDS:
            break
    for kind, topic in topics:
        seen = intake.camera_info if kind == "camera_info" else kind in intake.mountings.frames
        if topic and not seen and (message := bag.first(topic)) is not None:
            late = intake.decode(kind, bag.span_ns[0], message)
            if not isinstance(late.content, InputError):
                intake.admit(late)
    list(intake.release())


def _survey_stamps(bag: Bag, topics: Topics, duration_ns: int, found: Checkup) -> Timing:
    timing, deadline = Timing(), time.monotonic() + PATIENCE
    kinds = {getattr(topics, kind): kind for kind in SENSORS}
    spans: dict[str, tuple[int, int]] = {}
    epochs, last = Counter[str](), dict[str, int]()
    for topic, arrival_ns, stamp_ns in bag.stamps(filter(None, kinds)):
        kind = kinds[topic]
        # Without the content, a step back is known from a repeat only by its length.
        epochs[kind] += stamp_ns < last.get(kind, stamp_ns) - SECOND_NS // 2
        last[kind], lasts_ns = stamp_ns, duration_ns * (kind == "points")
        time_ns = timing.time_of(kind, stamp_ns, arrival_ns, epochs[kind], lasts_ns)
        if time_ns is not None:
            spans[kind] = spans.get(kind, (time_ns,))[0], time_ns
        if kind == "points" and timing.clocks[kind].tally["messages"] % 10 == 1:
            timing.relate()
        if time.monotonic() > deadline:
            seconds = (arrival_ns - bag.span_ns[0]) / SECOND_NS
            found.facts["examined"] = f"the first {seconds:.0f} s; `run` checks all of it"
            break
    timing.relate()
    for kind, (first_ns, last_ns) in spans.items():
        clock = timing.clocks[kind]
        due = (last_ns - first_ns) / (clock.period_ns or SECOND_NS) + 1
        if (missing := due - clock.tally["messages"]) > max(LOSSY * due, 1.5):
            found.warn(
                f"about {missing / due:.0%} of the {SENSORS[kind]}'s messages are missing; record "
                "with robot.launch.py record:=true, whose DDS profile carries large messages"
            )
        if clock.tally["repeated"] > LOSSY * due:
            found.warn(
                f"the {SENSORS[kind]}'s stamps repeat, as from two publishers; "
                "messages that come twice are used once"
            )
    return timing


def _examine_bag(bag: Bag, settings: Settings, found: Checkup) -> None:
    seconds = (bag.span_ns[1] - bag.span_ns[0]) / SECOND_NS
    found.facts["recording"] = f"{bag.description}, {seconds:.1f} s"
    for topic, kind in sorted(bag.kinds.items())[:MOST_LISTED]:
        found.facts[f"topic {topic}"] = f"{kind}, {bag.count(topic)} messages"
    if len(bag.kinds) > MOST_LISTED:
        found.facts["more topics"] = str(len(bag.kinds) - MOST_LISTED)
    topics = input_topics(bag, settings, found.warn)
    intake = Intake(settings, Rig(), bag.static_tree(), topics.image)
    _open_first_messages(bag, topics, intake, found)
    intake.timing = _survey_stamps(bag, topics, intake.sweeps.duration_ns, found)
    found.facts |= inventory(intake, topics, settings)
    found.facts["ground truth"] = ", ".join(bag.topics("PointStamped", "PoseStamped")) or "none"
    found.problems += intake.problems() + suspicions(intake)
    if "points" not in intake.mountings.frames:
        raise InputError(f"none of the first clouds on {topics.points} has usable points")


def examine(path: Path, settings: Settings) -> Checkup:
    found = Checkup()
    if files := scans_in(path):
        cloud, rate = read_cloud(files[0]), settings.input.rate
        found.facts = {
            "recording": f"{len(files)} scans, {files[0].name} to {files[-1].name}",
            "LiDAR": f"{len(cloud):,} points in the first, taken as {rate:g} Hz (input.rate)",
            "cues": cues(settings, reflectivity=cloud.shape[1] > 3),
        }
        return found
    with Bag.open(path) as bag:
        try:
            _examine_bag(bag, settings, found)
        except InputError as error:
            found.refusal = str(error)
        found.problems += bag.losses
    return found

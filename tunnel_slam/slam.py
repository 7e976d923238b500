"""Scans and the other sensors' readings in; poses out. Needs no ROS."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.findings import Findings
from tunnel_slam.footing import Footing, Support
from tunnel_slam.formats.fixes import PrismTrack
from tunnel_slam.geometry import Array, invert, separation
from tunnel_slam.graph.audit import Seen
from tunnel_slam.graph.factors import Edge, State
from tunnel_slam.graph.motion import MotionModel, Prediction
from tunnel_slam.graph.smoother import Smoother
from tunnel_slam.graph.standstill import Standstill
from tunnel_slam.graph.wheels import Wheels
from tunnel_slam.inspection.images import ImageLog
from tunnel_slam.keyframe_map import KeyframeMap
from tunnel_slam.logbook import Evidence, Logbook
from tunnel_slam.mapping.atlas import SURE, Atlas
from tunnel_slam.mapping.conclusion import conclude
from tunnel_slam.mapping.places import Place
from tunnel_slam.registration.keyframe_links import KeyframeLinks
from tunnel_slam.results import Estimate, Result
from tunnel_slam.sensors import SECOND_NS, Image, ImuSample, Rig, Scan, WheelSample
from tunnel_slam.settings import Settings
from tunnel_slam.summary import summarise
from tunnel_slam.tracking.keyframe import Keyframe, Sweep
from tunnel_slam.tracking.preparation import PreparedScan, Preparer
from tunnel_slam.tracking.recovery import Guess
from tunnel_slam.tracking.solver import Alignment
from tunnel_slam.tracking.tracker import Tracked, Tracker
from tunnel_slam.vision.calibration import Calibration
from tunnel_slam.vision.watch import Watch

LEAST_INTERVAL_NS = SECOND_NS // 2000
MOST_CAUSES = 5
SEEN_SIGMA = 0.005  # metres; of a step that the LiDAR or the camera has measured
Answer = Callable[[Estimate], None]


class Slam:
    """Give it the IMU and wheel samples and the images of a sweep before the scan itself.

    The rig may be completed later, as mountings become known. With `live`, no scan waits for the
    registrar, so runs no longer repeat exactly. With a `saved` map, poses are in its frame.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        rig: Rig | None = None,
        live: bool = False,
        saved: KeyframeMap | None = None,
    ) -> None:
        self.settings = settings = settings or Settings()
        self.rig = rig or Rig()
        self.counts: Counter[str] = Counter()
        self.warnings: list[str] = []
        self.refuted: set[str] = set()  # "imu" or "camera", if wrong from the very start
        self.sweep: Sweep | None = None  # the newest scan, deskewed
        self.hurried = False  # set it while scans queue up, and no link is begun
        self._prepare = Preparer(settings.input.ranges)
        self._motion = MotionModel(self.rig)
        self._camera = Watch(self.rig)
        self.images = ImageLog(self.rig)
        self._wheels = Wheels(self.rig)
        self._standstill = Standstill()
        self._footing = Footing()
        registrar = settings.registrar
        self._links = KeyframeLinks(registrar, live, self.warn) if registrar.enabled else None
        cues = [cue for cue, wanted in settings.tracking if wanted]
        self._tracker = Tracker(settings.map.keyframe_distance, cues, self._links)
        self._logbook = Logbook(self.rig)
        self._atlas = Atlas(settings, saved, self._guesses, live)
        self._estimates: list[Estimate] = []
        self._linked: set[int] = set()
        self._seconds: list[float] = []

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def skip(self, kind: str, cause: str) -> None:
        """Count one of the "scans", "images", "imu_samples" or "wheel_samples" as unreadable."""
        self.counts[f"skipped_{kind}"] += 1
        if self.counts[f"skipped_{kind}"] <= MOST_CAUSES:
            self.warn(cause)

    def add_imu(self, sample: ImuSample) -> None:
        if self.settings.imu.enabled:
            taken = self._motion.imu.log.add(sample)
            self.counts["imu_samples" if taken else "skipped_imu_samples"] += 1

    def add_wheels(self, sample: WheelSample) -> None:
        if self.settings.wheels.enabled:
            taken = self._wheels.add(sample)
            self.counts["wheel_samples" if taken else "skipped_wheel_samples"] += 1

    def add_image(self, image: Image) -> None:
        if self.settings.camera.enabled:
            self.counts["images"] += 1
            self._camera.add(image)
            self.images.add(image)

    def add_scan(self, scan: Scan | PreparedScan, answer: Answer | None = None) -> Estimate | None:
        """The pose at the scan's end; None for an empty or out-of-order scan, which is counted.

        `answer` gets the pose at once, before the slower work of making a keyframe.
        """
        began = time.perf_counter()
        prepared = self._prepare(scan) if isinstance(scan, Scan) else scan
        if self.sweep is None:
            estimate = self._begin(prepared, answer)
        elif prepared.scan.middle_ns - self.sweep.scan.middle_ns >= LEAST_INTERVAL_NS:
            estimate = self._step(prepared, self.sweep.scan.middle_ns, answer)
        else:
            estimate = None
        if estimate is None:
            self.counts["skipped_scans"] += 1
        else:
            self._seconds.append(time.perf_counter() - began)
        return estimate

    def _begin(self, prepared: PreparedScan, answer: Answer | None) -> Estimate | None:
        self._graph = Smoother(State(self.rig.base_from_lidar))
        sweep = Sweep(prepared, self._motion.first_sweep(prepared.scan, self._graph))
        if not sweep.usable:
            return None
        self._tracker.start(sweep, 0, np.eye(4))
        self._keep(self._tracker.reference)
        self._camera.begin(sweep, self._graph)
        evidence = Evidence("tracked", {"origin": 1.0}, inertial=self._graph.levelled)
        return self._publish(sweep, evidence, answer)

    def _step(
        self, prepared: PreparedScan, previous_ns: int, answer: Answer | None
    ) -> Estimate | None:
        graph, footing = self._graph, self._footing
        prediction = self._motion.predict(previous_ns, prepared.scan, graph)
        sweep = Sweep(prepared, prediction.sweep)
        if not sweep.usable:
            return None
        spread = prediction.position_sigma + footing.speed_doubt * prediction.seconds
        tracked, pose = self._track(sweep, prediction, spread)
        sighting, gap = self._camera.measure(tracked, graph, pose, spread, not footing.sure)
        findings = Findings(tracked.alignment, sighting)
        seen_pose, sigma = findings.placed(pose, graph), SEEN_SIGMA if findings.seen else spread
        seen = self._as_seen(sweep, seen_pose, findings)
        roll = self._wheels.roll((previous_ns, sweep.scan.middle_ns), graph, seen_pose, sigma)
        findings = replace(findings, roll=roll)
        self._fuse(prediction, findings, findings.placed(pose, graph) if roll else seen_pose)
        self._atlas.drift.add(graph, tracked, sum(findings.information.values()), spread)
        evidence = self._evidence(tracked, findings, prediction, gap)
        estimate = self._publish(tracked.sweep, evidence, answer)

        self._review(seen)
        self._settle(tracked, held=bool(estimate.held_by))
        return estimate

    def _as_seen(self, sweep: Sweep, pose: Array, findings: Findings) -> Seen:
        node = self._tracker.reference.node
        relative = invert(self._graph.pose(node)) @ pose
        return Seen(sweep.scan.middle_ns, node, relative, findings.seen, not findings.alignment)

    def _evidence(
        self, tracked: Tracked, findings: Findings, prediction: Prediction, gap: float | None
    ) -> Evidence:
        found = tracked.alignment
        return Evidence(
            "lost" if found is None else "recovered" if tracked.recovered else "tracked",
            findings.held_by,
            found.axis if found else None,
            gap,
            prediction.rotation_sigma / prediction.seconds,
            prediction.inertial,
            self._footing.doubt,
            self._footing.speed_doubt,
            self._camera.smear,
        )

    def _track(self, sweep: Sweep, prediction: Prediction, spread: float) -> tuple[Tracked, Array]:
        reference = self._tracker.reference
        world_from_reference = self._graph.pose(reference.node)
        guess = Guess(
            invert(world_from_reference) @ prediction.state.pose,
            spread,
            prediction.rotation_sigma,
            prediction.seconds,
            prediction.inertial,
            None if self._footing.sure else self.rig.base_from_lidar[0, :3],
        )
        tracked = self._tracker.track(sweep, guess, self._camera.steady)
        if self._tracker.reference is not reference:  # it was deskewed anew
            if reference.node in self._atlas:
                self._keep(self._tracker.reference)
            self._camera.forget()
        if tracked.alignment is None:
            return tracked, prediction.state.pose
        if self._links and tracked.alignment.free_axis:
            self._links.begin(self._tracker.reference)
        return tracked, world_from_reference @ tracked.alignment.transform

    def _settle(self, tracked: Tracked, held: bool) -> None:
        """Tell the cues where the graph has put the scan."""
        graph, found, node = self._graph, tracked.alignment, len(self._graph) - 1
        fused = invert(graph.pose(self._tracker.reference.node)) @ graph.newest.pose
        velocity = graph.newest.own_velocity if held else None
        if keyframe := self._tracker.settle(tracked, node, fused, velocity):
            self._keep(keyframe, found)
        self._camera.renew(tracked, graph, speed_known=self._footing.sure)
        if found:
            seconds = tracked.sweep.scan.middle_ns / SECOND_NS
            state, guessed = graph.newest, not self._footing.sure
            stood = self._standstill.nodes(
                node, seconds, state, graph.speed_sigma, found.axis, held or guessed
            )
            graph.stood_at(stood, guessed)
        if self._links:
            self._links.lull()

    def _review(self, seen: Seen) -> None:
        """Take back what a sensor has said once the motion contradicts it, and say so."""
        graph, imu = self._graph, self._motion.imu
        if self._motion.review(seen, graph):
            self.warn(
                f"the IMU contradicts the scans and was left out: {imu.fault}; "
                "check its mounting (/tf_static or mountings.imu), units and clock"
                if imu.fault
                else "the motion shows that the IMU's and the scans' stamps differ; corrected"
            )
            self.refuted |= {"imu"} if imu.fault and not imu.good_until else set()
        if fault := self._camera.review(graph):
            self.refuted |= set() if graph.factors["camera"] else {"camera"}
            self.warn(
                f"the camera contradicts the scans and was left out: {fault}; "
                "check the mounting of its optical frame (/tf_static or mountings.camera)"
            )
        if self._wheels.contradicted:
            self.warn("the wheel odometry was left out where it contradicts the other sensors")

    def _due_links(self, wait: bool = False) -> list[Edge]:
        edges = self._links.edges(wait) if self._links else []
        self._linked.update(edge.later for edge in edges if edge.cue == "registrar")
        return edges

    def _fuse(self, prediction: Prediction, findings: Findings, pose: Array) -> None:
        graph, footing, found = self._graph, self._footing, findings.alignment
        support = findings.support(footing.sure)
        edges = findings.edges(self._tracker.reference.node, len(graph), support)
        if support is Support.PROOF:
            self._tracker.was_held()
        elif found and footing.assumes_rest:
            edges += Edge.at_rest(len(graph), invert(graph.pose(0)) @ pose, found.axis)
        before = graph.newest.pose
        footing.take(prediction.seconds, support, separation(pose, prediction.state.pose)[0], graph)
        if graph.newest.pose is not before:  # withdrawn guesses have moved the past
            pose = graph.newest.pose @ invert(before) @ pose
        start, edges = prediction.corrected(pose, graph.newest), edges + self._due_links()
        preintegrated = self._motion.reconcile(prediction, graph.newest, pose, found)
        graph.add_node(start, preintegrated, prediction.inertial, findings.roll, edges)
        self._motion.advance(
            invert(graph.pose(len(graph) - 2)) @ graph.newest.pose, prediction.seconds
        )

    def _keep(self, keyframe: Keyframe, found: Alignment | None = None) -> None:
        self._atlas.keep(keyframe, self._graph, in_tunnel=bool(found and found.free_axis))
        if self._links and found and found.free_axis:
            self._links.add(keyframe, found.unique, self.hurried)

    def _guesses(self, new: Place, known: Place, facing: Array) -> list[Array]:
        if self._links and new.in_tunnel:
            return self._links.in_tunnel(new, known, facing)
        return self._links.propose(new, known) if self._links else []

    def _publish(self, sweep: Sweep, evidence: Evidence, answer: Answer | None) -> Estimate:
        self.sweep = sweep
        self.counts[f"{evidence.tracking}_scans"] += 1
        self.images.add_sweep(sweep, evidence.inertial)
        estimate = self._logbook.enter(self._graph, sweep, self._tracker.reference.node, evidence)
        self._estimates.append(estimate := self._atlas.in_map(estimate, self._graph))
        if answer:
            answer(estimate)
        return estimate

    def hint(self, map_from_base: Array) -> None:
        """The robot is now about there in the saved map, to within a few metres."""
        if self.sweep:
            self._atlas.hint(map_from_base @ self.rig.base_from_lidar, self._graph)

    @property
    def imu_delay_ns(self) -> int:
        """By how much the motion shows the IMU's stamps to be late, against the scans'."""
        return self._motion.imu.delay_ns

    @property
    def sweep_pose(self) -> Array:
        """map_from_lidar for the points of `sweep`; NaN while that is not known."""
        correction = self._atlas.correction
        return (
            np.full((4, 4), np.nan) if correction is None else correction @ self._graph.newest.pose
        )

    def current_map(self) -> KeyframeMap:
        """The keyframes so far, where they are now thought to be."""
        return self._atlas.as_it_stands(self._graph)

    def finish(self, control: PrismTrack | None = None, earlier_ns: int = 0) -> Result:
        """Optimise the whole run. Its stamps are made `earlier_ns` earlier."""
        if self.sweep is None:
            cause = f": {self.warnings[0]}" if self.warnings else ""
            raise InputError(f"no scan had enough points to use{cause}")
        graph, atlas = self._graph, self._atlas
        graph.add_edges(self._due_links(wait=True))
        atlas.wait()
        states = graph.solve_all()
        self.counts["refuted_images"] = self._camera.refuted
        odometry = self._logbook.trajectory(states)
        odometry = replace(odometry, stamps_ns=odometry.stamps_ns - earlier_ns)
        poses = np.array([state.pose for state in states])
        end = conclude(odometry, poses, atlas, graph.levelled, control, self.settings.chainage)
        graph.factors["map" if atlas.saved else "loop"] = atlas.matches
        graph.factors["control"] = end.control["fixes"] if end.control else 0
        summary = summarise(
            self._estimates,
            graph,
            self.counts,
            self.warnings + end.warnings,
            self._seconds,
            self._camera.calibration,
            keyframes=len(atlas),
            localised_scans=len(end.trajectory.poses),
            registrar_attempts=self._links.attempts if self._links else 0,
            control=end.control,
        )
        learnt = self._camera.calibration if graph.factors["camera"] else Calibration()
        sigmas = np.array([SURE if atlas.saved else e.sigma_along for e in self._estimates])
        return Result(
            end.trajectory,
            _earlier(self._estimates, earlier_ns),
            np.isin(np.arange(len(states)), list(self._linked)),
            replace(end.map, submaps=_earlier(end.map.submaps, earlier_ns)),
            summary,
            end.localised,
            end.chainage,
            self.images.placed(end, sigmas, learnt, earlier_ns),
            atlas.saved,
        )


def _earlier(stamped: list[Any], shift_ns: int) -> list[Any]:
    return [replace(item, stamp_ns=item.stamp_ns - shift_ns) for item in stamped]

"""Scans, IMU samples and images in; poses out. Needs no ROS."""

import math
import time
from collections import Counter
from dataclasses import replace

import numpy as np

from tunnel_slam.errors import InputError
from tunnel_slam.geometry import Array, invert, rigid, separation
from tunnel_slam.graph.motion import MotionModel, Prediction
from tunnel_slam.graph.smoother import Edge, Smoother, State
from tunnel_slam.logbook import Evidence, Logbook
from tunnel_slam.mapping.keyframe_map import KeyframeMap, Submap
from tunnel_slam.registration.keyframe_links import KeyframeLinks
from tunnel_slam.results import Estimate, Result
from tunnel_slam.sensors import SECOND_NS, Image, ImuSample, Rig, Scan
from tunnel_slam.settings import Settings
from tunnel_slam.summary import summarise
from tunnel_slam.tracking.keyframe import Keyframe, Sweep
from tunnel_slam.tracking.recovery import Guess
from tunnel_slam.tracking.shading import PreparedScan, Preparer
from tunnel_slam.tracking.solver import Alignment
from tunnel_slam.tracking.tracker import Tracked, Tracker
from tunnel_slam.vision.odometry import CameraOdometry

LEAST_INTERVAL_NS = SECOND_NS // 2000
MOST_CAUSES = 5
STEADY_CAMERA = 5  # scans in a row with a camera factor
CAMERA_TOLERANCE = (0.15, math.radians(3))


class Slam:
    """Give it the IMU samples and images of a sweep before the scan itself.

    The rig may be completed later, as mountings become known. With `live`, no scan waits for the
    registrar, so runs no longer repeat exactly.
    """

    def __init__(
        self, settings: Settings | None = None, rig: Rig | None = None, live: bool = False
    ) -> None:
        self.settings = settings = settings or Settings()
        self.rig = rig or Rig()
        self.counts: Counter[str] = Counter()
        self.warnings: list[str] = []
        self.sweep: Sweep | None = None  # the newest scan, deskewed
        self._prepare = Preparer()
        self._motion = MotionModel(self.rig)
        self._camera = CameraOdometry(self.rig)
        self._camera_streak = 0
        registrar = settings.registrar
        self._links = KeyframeLinks(registrar, live, self.warn) if registrar.enabled else None
        self._tracker = Tracker(settings.map.keyframe_distance, self._links)
        self._logbook = Logbook(self.rig)
        self._submaps: dict[int, Submap] = {}
        self._linked: set[int] = set()
        self._seconds: list[float] = []

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def skip(self, kind: str, cause: str) -> None:
        """Count one of the "scans", "images" or "imu_samples" that could not even be read."""
        self.counts[f"skipped_{kind}"] += 1
        if self.counts[f"skipped_{kind}"] <= MOST_CAUSES:
            self.warn(cause)

    def add_imu(self, sample: ImuSample) -> None:
        if self.settings.imu.enabled:
            self.counts[
                "imu_samples" if self._motion.imu.add(sample) else "skipped_imu_samples"
            ] += 1

    def add_image(self, image: Image) -> None:
        if self.settings.camera.enabled:
            self.counts["images"] += 1
            self._camera.add(image)

    def add_scan(self, scan: Scan | PreparedScan) -> Estimate | None:
        """The pose at the scan's end; None for an empty or out-of-order scan, which is counted."""
        began = time.perf_counter()
        prepared = self._prepare(scan) if isinstance(scan, Scan) else scan
        if self.sweep is None:
            estimate = self._begin(prepared)
        elif prepared.scan.middle_ns - self.sweep.scan.middle_ns >= LEAST_INTERVAL_NS:
            estimate = self._step(prepared, self.sweep.scan.middle_ns)
        else:
            estimate = None
        if estimate is None:
            self.counts["skipped_scans"] += 1
        else:
            self._seconds.append(time.perf_counter() - began)
        return estimate

    @property
    def _ranges(self) -> tuple[float, float]:
        return self.settings.input.min_range, self.settings.input.max_range

    def _begin(self, prepared: PreparedScan) -> Estimate | None:
        self._graph = Smoother(State(self.rig.base_from_lidar))
        sweep = Sweep(prepared, self._motion.first_sweep(prepared.scan, self._graph), self._ranges)
        if not sweep.usable:
            return None
        self._tracker.start(sweep, 0, np.eye(4))
        self._keep(self._tracker.reference, in_tunnel=False)
        self._camera.look(sweep)
        self._camera.renew(0, sweep)
        return self._publish(
            sweep, 0, Evidence("tracked", {"origin": 1.0}, inertial=self._graph.levelled)
        )

    def _step(self, prepared: PreparedScan, previous_ns: int) -> Estimate | None:
        graph, node, reference = self._graph, len(self._graph), self._tracker.reference
        prediction = self._motion.predict(previous_ns, prepared.scan, graph)
        sweep = Sweep(prepared, prediction.sweep, self._ranges)
        if not sweep.usable:
            return None
        tracked, pose = self._track(sweep, prediction)
        found = tracked.alignment
        seen, gap = self._watch(tracked, node, pose)
        edges = [seen] if seen else []
        self._camera_streak = self._camera_streak + 1 if seen else 0
        if found:
            edges.append(Edge("tracking", reference.node, node, found.transform, found.covariance))
        if seen and not (found and found.held_by):
            pose = _along_from(graph.pose(seen.earlier) @ seen.transform, pose, found)
        self._fuse(prediction, pose, found, edges + self._due_links())

        fused = invert(graph.pose(reference.node)) @ graph.newest.pose
        if keyframe := self._tracker.settle(tracked, node, fused):
            self._keep(keyframe, in_tunnel=bool(found and found.free_axis))
        self._camera.renew(node, tracked.sweep)
        status = "lost" if found is None else "recovered" if tracked.recovered else "tracked"
        axis, turn_sigma = (
            found.axis if found else None,
            prediction.rotation_sigma / prediction.seconds,
        )
        evidence = Evidence(
            status, _shares(found, seen), axis, gap, turn_sigma, prediction.inertial
        )
        return self._publish(tracked.sweep, reference.node, evidence)

    def _track(self, sweep: Sweep, prediction: Prediction) -> tuple[Tracked, Array]:
        reference = self._tracker.reference
        world_from_reference = self._graph.pose(reference.node)
        guess = Guess(
            invert(world_from_reference) @ prediction.state.pose,
            prediction.position_sigma,
            prediction.rotation_sigma,
            prediction.seconds,
            prediction.inertial,
        )
        tracked = self._tracker.track(sweep, guess, self._camera_streak >= STEADY_CAMERA)
        if self._tracker.reference is not reference:  # the first scan was deskewed anew
            self._keep(self._tracker.reference, in_tunnel=False)
            self._camera.forget()
        if tracked.alignment is None:
            return tracked, prediction.state.pose
        if self._links and tracked.alignment.free_axis:
            self._links.begin(self._tracker.reference)
        return tracked, world_from_reference @ tracked.alignment.transform

    def _watch(self, tracked: Tracked, node: int, pose: Array) -> tuple[Edge | None, float | None]:
        """The camera's edge, unless the LiDAR refutes it, and how far apart the two are."""
        found = tracked.alignment
        self._camera.look(tracked.sweep, needed=not (found and found.unique))
        if (anchor := self._camera.anchor_node) is None:
            return None, None
        expected = invert(self._graph.pose(anchor)) @ pose
        seen = self._camera.measure(node, expected)
        if seen is None or found is None:
            return seen, None
        comparable = expected if found.held_by else _along_from(seen.transform, expected, found)
        gap, turn = separation(seen.transform, comparable)
        if gap > CAMERA_TOLERANCE[0] or turn > CAMERA_TOLERANCE[1]:
            self.counts["refuted_images"] += 1
            self._camera.forget()
            return None, gap
        return seen, gap

    def _due_links(self, wait: bool = False) -> list[Edge]:
        edges = self._links.edges(wait) if self._links else []
        self._linked.update(edge.later for edge in edges)
        return edges

    def _fuse(
        self, prediction: Prediction, pose: Array, found: Alignment | None, edges: list[Edge]
    ) -> None:
        graph = self._graph
        preintegrated = self._motion.reconcile(prediction, graph.newest, pose, found)
        graph.add_node(
            replace(prediction.state, pose=pose), preintegrated, prediction.inertial, edges
        )
        self._motion.advance(
            invert(graph.pose(len(graph) - 2)) @ graph.newest.pose, prediction.seconds
        )

    def _keep(self, keyframe: Keyframe, in_tunnel: bool) -> None:
        sweep = keyframe.sweep
        self._submaps[keyframe.node] = Submap.of(
            sweep.scan.middle_ns, sweep.cloud, sweep.frame.typical_range, self.settings.map.voxel
        )
        if self._links and in_tunnel:
            self._links.add(keyframe)

    def _publish(self, sweep: Sweep, reference: int, evidence: Evidence) -> Estimate:
        self.sweep = sweep
        self.counts[f"{evidence.tracking}_scans"] += 1
        if self._motion.imu_contradicted:
            self.warn(
                "the IMU contradicts the scans and was left out; check its mounting and clock"
            )
        return self._logbook.enter(self._graph, sweep, reference, evidence)

    @property
    def sweep_pose(self) -> Array:
        """map_from_lidar for the points of `sweep`."""
        return self._graph.newest.pose

    def current_map(self) -> KeyframeMap:
        """The keyframes so far, where the graph now puts them."""
        return KeyframeMap(
            list(self._submaps.values()), [self._graph.pose(n) for n in self._submaps]
        )

    def finish(self) -> Result:
        """Optimise the whole run."""
        if self.sweep is None:
            cause = f": {self.warnings[0]}" if self.warnings else ""
            raise InputError(f"no scan had enough points to use{cause}")
        self._graph.add_edges(self._due_links(wait=True))
        states = self._graph.solve_all()
        trajectory, map_from_world = self._logbook.trajectory(states)
        poses = [map_from_world @ states[node].pose for node in self._submaps]
        return Result(
            trajectory,
            list(self._logbook.estimates),
            np.isin(np.arange(len(states)), list(self._linked)),
            KeyframeMap(list(self._submaps.values()), poses),
            summarise(
                self._logbook.estimates,
                self._graph,
                self.counts,
                self.warnings,
                self._seconds,
                keyframes=len(self._submaps),
                registrar_attempts=self._links.attempts if self._links else 0,
            ),
        )


def _along_from(seen: Array, tracked: Array, found: Alignment | None) -> Array:
    """The tracked pose, slid along its unheld axis to where the camera puts it."""
    if found is None:
        return seen
    axis = tracked[:3, :3] @ found.axis
    return rigid(tracked[:3, :3], tracked[:3, 3] + axis * (axis @ (seen - tracked)[:3, 3]))


def _shares(found: Alignment | None, seen: Edge | None) -> dict[str, float]:
    information = dict(found.held_by) if found else {}
    if seen:
        axis = found.axis if found else np.eye(3)[0]
        information["camera"] = 1 / float(axis @ seen.covariance[3:, 3:] @ axis)
    return {cue: amount / sum(information.values()) for cue, amount in information.items()}

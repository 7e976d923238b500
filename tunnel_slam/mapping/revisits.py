"""Recognises the places of a map, keyframe by keyframe. It runs off the scans' path.

Tunnels repeat themselves, and one false match is worse than a hundred missed. So the first must be
singled out by the verifier, allowed by the odometry and borne out by more keyframes. After that,
each is predicted by the last and only refined.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tunnel_slam.geometry import Array, invert, rigid, separation
from tunnel_slam.graph.drift import IN_THE_OPEN, IN_TUNNEL
from tunnel_slam.graph.pose_graph import Chain, Tie, solve
from tunnel_slam.keyframe_map import KeyframeMap, Submap
from tunnel_slam.mapping.fingerprints import Fingerprints, Likeness
from tunnel_slam.mapping.places import Match, Place, Registrar, followed, registered

AGREEING = 3  # keyframes
FEWEST_POINTS = 500
MEMORY = 12  # keyframes for which a match waits for others
AGREED_TURN = math.radians(1.5)
PATIENCE = 4  # misses, after which the lock is lost, or the search slows down
LEAST_LIKENESS, RIVAL, TWIN = 0.2, 0.6, 0.85
ABREAST = 0.8  # metres along a tunnel; from nearer, what travels with the sensor would match too
SHORTEST_LOOP = 25.0  # metres driven
NEARBY = 3.0  # metres of leeway within which the odometry alone chooses the keyframe
SOLVE_EVERY = 10  # matches
HINT_REACH = 4.0  # metres


@dataclass(frozen=True)
class Step:
    """The odometry's view of a new keyframe."""

    pose: Array
    from_last: Array
    covariance: Array  # of `from_last`
    sigma: float  # of its length; in the open, as if in a tunnel
    driven: float  # metres since the start
    doubt: float  # metres of error gathered since the start, one sigma
    reach: float  # metres within which another keyframe sees the same


@dataclass(frozen=True)
class Anchor:
    """Where a keyframe lies in the map."""

    keyframe: int
    pose: Array
    variance: float = 0.0  # along the axis; in the open, as if in a tunnel


class Revisits(ABC):
    FOLLOW_EVERY = 2  # keyframes

    def __init__(self, known: KeyframeMap | None, registrar: Registrar) -> None:
        self.own = KeyframeMap([], [])  # poses in the map, as far as that is known
        self.matches: list[Match] = []
        self._known, self._registrar = known or self.own, registrar
        self._fingerprints = Fingerprints(self._known)
        self._steps: list[Step] = []
        self._waiting: list[Match] = []
        self._locked, self._needed = False, AGREEING
        self._misses, self._tried = 0, -1

    def replace(self, index: int, submap: Submap) -> None:
        self.own.submaps[index] = submap

    def add(self, submap: Submap, step: Step, hurried: bool) -> Anchor | None:
        """News of the map's frame, if there is any. When `hurried`, it only takes note."""
        poses = self.own.poses
        poses.append(poses[-1] @ step.from_last if poses else step.pose)
        self.own.submaps.append(submap)
        self._steps.append(step)
        index = len(poses) - 1
        pause = self.FOLLOW_EVERY if self._locked else min(1 + self._misses // PATIENCE, PATIENCE)
        return self._try(index) if not hurried and index >= self._tried + pause else None

    def finish(self) -> None:
        """The last keyframes get their turn, whatever the pause."""
        count, tried = len(self._steps), {m.new for m in self.matches + self._waiting}
        for index in range(max(count - (1 if self._locked else AGREEING + 1), 0), count):
            if index not in tried:
                self._try(index)

    def _try(self, index: int) -> Anchor | None:
        self._tried = index
        candidates = self._candidates(index)
        sizes = np.array([len(self._known.submaps[k].points) for k in candidates])
        candidates = candidates[sizes >= FEWEST_POINTS]
        if not len(candidates) or len(self.own.submaps[index].points) < FEWEST_POINTS:
            self._locked, self._misses = False, 0
            return None
        new = Place.of(self.own, index)
        match = self._follow(new, candidates) if self._locked else self._search(new, candidates)
        self._misses = 0 if match else self._misses + 1
        self._locked &= self._misses < PATIENCE
        if match is None or not (accepted := [match] if self._locked else self._agreed(match, new)):
            return None
        self.matches += accepted
        first = not self._locked
        self._locked, self._waiting = True, []
        return self._placed(accepted, first)

    def _pose_by(self, match: Match, index: int) -> Array:
        """Of keyframe `index`, in the map."""
        poses = self.own.poses
        matched = self._known.poses[match.known] @ match.known_from_new
        return matched @ invert(poses[match.new]) @ poses[index]

    def _doubt_between(self, first: int, second: int) -> float:
        return abs(self._steps[first].doubt - self._steps[second].doubt)

    def _agreed(self, match: Match, new: Place) -> list[Match]:
        def agrees(other: Match) -> bool:
            distance, turn = separation(*(self._pose_by(m, match.new) for m in (match, other)))
            leeway = new.tolerance + min(3 * self._doubt_between(match.new, other.new), 0.2)
            return distance < leeway and turn < AGREED_TURN

        self._waiting = [m for m in self._waiting if m.new > match.new - MEMORY] + [match]
        agreeing = list(filter(agrees, self._waiting))
        return agreeing if len(agreeing) >= max(self._needed, len(self._waiting) - 1) else []

    def _offsets(self, pose: Array, indices: Array) -> Array:
        return np.array([self._known.poses[k][:3, 3] for k in indices]).reshape(-1, 3) - pose[:3, 3]

    def _nearest(self, new: Place, pose: Array, candidates: Array) -> tuple[Place, Array]:
        """The keyframe to compare with, and known_from_new."""
        offsets = self._offsets(pose, candidates)
        distances = np.linalg.norm(offsets, axis=1)
        if new.tube:
            distances += 2 * (np.abs(offsets @ pose[:3, :3] @ new.tube.axis) < ABREAST)
        chosen = int(candidates[np.argmin(distances)])
        return Place.of(self._known, chosen), invert(self._known.poses[chosen]) @ pose

    def _follow(self, new: Place, candidates: Array) -> Match | None:
        last = self.matches[-1]
        leeway = new.tolerance + 3 * self._doubt_between(last.new, new.index)
        if leeway > NEARBY / 2:
            self._locked = False
            return None
        return followed(
            new, *self._nearest(new, self._pose_by(last, new.index), candidates), leeway
        )

    def _register(
        self,
        new: Place,
        known: Place,
        guess: Array,
        possible: Callable[[Array], bool] | None,
        leeway: float = math.inf,
    ) -> Match | None:
        guesses = [*self._registrar(new, known, guess), guess]
        return registered(new, known, guesses, possible, leeway)

    def _recognise(
        self, new: Place, candidates: Array, possible: Callable[[int, Array], bool] | None
    ) -> Match | None:
        """Among many keyframes. If two places far apart both fit, neither is taken."""

        def attempt(likeness: Likeness) -> Match | None:
            known, guess = self._nearest(new, likeness.pose, candidates)
            allowed = partial(possible, known.index) if possible else None
            return self._register(new, known, guess, allowed)

        if not (answers := self._fingerprints.likest(self.own, new.index, candidates.tolist())):
            return None
        best, second = answers
        if best.score < LEAST_LIKENESS or (new.in_tunnel and second.score > TWIN * best.score):
            return None
        match = attempt(best)
        if match and second.score > RIVAL * best.score:
            rival = attempt(second)
            if rival and separation(*(self._pose_by(m, new.index) for m in (match, rival)))[0] > 1:
                return None
        return match

    @abstractmethod
    def _candidates(self, index: int) -> Array: ...

    @abstractmethod
    def _search(self, new: Place, candidates: Array) -> Match | None: ...

    @abstractmethod
    def _placed(self, matches: list[Match], first: bool) -> Anchor: ...

    @abstractmethod
    def ties(self, nodes: list[int] | range) -> list[Tie]:
        """The matches, for a graph in which the keyframes have these numbers."""


class Loops(Revisits):
    """The known places are the run's own."""

    def __init__(self, registrar: Registrar) -> None:
        super().__init__(None, registrar)
        self._unsolved = 0

    def _leeway(self, known: Array, new: int) -> Array:
        """How wrong the odometry may be between them, directly or by way of the last loop."""
        doubts = np.array([step.doubt for step in self._steps])
        between = doubts[new] - doubts[known]
        if self.matches:
            last = self.matches[-1]
            around = abs(doubts[new] - doubts[last.new]) + np.abs(
                doubts[last.known] - doubts[known]
            )
            between = np.minimum(between, around)
        return 0.2 + 3 * between

    def _candidates(self, index: int) -> Array:
        step = self._steps[index]
        driven = np.array([earlier.driven for earlier in self._steps])
        old = np.flatnonzero(driven < step.driven - max(SHORTEST_LOOP, 5 * step.reach))
        distances = np.linalg.norm(self._offsets(self.own.poses[index], old), axis=1)
        return old[distances < step.reach + self._leeway(old, index)]

    def _search(self, new: Place, candidates: Array) -> Match | None:
        pose = self.own.poses[new.index]

        def possible(known: int, known_from_new: Array) -> bool:
            distance, turn = separation(self._known.poses[known] @ known_from_new, pose)
            return bool(distance < self._leeway(np.array(known), new.index) and turn < 0.35)

        if new.in_tunnel and self._leeway(candidates, new.index).max() > NEARBY:
            return self._recognise(new, candidates, possible)
        known, guess = self._nearest(new, pose, candidates)
        leeway = float(self._leeway(np.array(known.index), new.index))
        return self._register(new, known, guess, partial(possible, known.index), leeway)

    def ties(self, nodes: list[int] | range) -> list[Tie]:
        return [
            Tie(nodes[m.known], nodes[m.new], m.known_from_new, m.covariance) for m in self.matches
        ]

    def _placed(self, matches: list[Match], first: bool) -> Anchor:
        """The whole graph is solved for the first match of a stretch, and then now and again."""
        self._unsolved += 1
        count, match = len(self._steps), matches[-1]
        if first or self._unsolved >= SOLVE_EVERY:
            chain = Chain([self._steps[0].pose], [step.covariance for step in self._steps])
            for step in self._steps[1:]:
                chain.poses.append(chain.poses[-1] @ step.from_last)
            self.own.poses[:] = solve(chain, self.ties(range(count)), self.own.poses, anchored=True)
            self._unsolved = 0
        return Anchor(match.new, self._known.poses[match.known] @ match.known_from_new)


class Localiser(Revisits):
    """The known places are those of a saved map, which never moves."""

    FOLLOW_EVERY = 1

    def __init__(self, known: KeyframeMap, registrar: Registrar) -> None:
        super().__init__(known, registrar)
        self.anchors: list[Anchor] = []
        self._hint: Anchor | None = None

    def hint(self, keyframe: int, pose: Array) -> Anchor | None:
        """Somebody says that this keyframe is about there."""
        self._hint, self._locked, self._misses, self._waiting = Anchor(keyframe, pose), False, 0, []
        return self._try(keyframe)

    def _candidates(self, index: int) -> Array:
        everywhere = np.arange(len(self._known.poses))
        if not self._locked:
            return everywhere
        offsets = self._offsets(self._pose_by(self.matches[-1], index), everywhere)
        return everywhere[np.linalg.norm(offsets, axis=1) < 2 * self._steps[index].reach]

    def _search(self, new: Place, candidates: Array) -> Match | None:
        match = self._near_hint(new, candidates)
        # A parked robot has but one keyframe, and the hint stands for the others.
        self._needed = 1 if match else AGREEING
        return match or self._recognise(new, candidates, None)

    def _near_hint(self, new: Place, candidates: Array) -> Match | None:
        hint, poses = self._hint, self.own.poses
        if hint is None or new.index > hint.keyframe + MEMORY:
            return None
        hinted = hint.pose @ invert(poses[hint.keyframe]) @ poses[new.index]
        offsets = self._offsets(hinted, candidates)
        hinted[2, 3] += offsets[np.argmin(np.hypot(*offsets.T[:2])), 2]  # a click has no height
        known, guess = self._nearest(new, hinted, candidates)

        def possible(known_from_new: Array) -> bool:
            distance, turn = separation(known_from_new, guess)
            return distance < HINT_REACH and turn < math.pi / 2

        return self._register(new, known, guess, possible)

    def ties(self, nodes: list[int] | range) -> list[Tie]:
        return [
            Tie(None, nodes[m.new], self._pose_by(m, m.new), m.covariance) for m in self.matches
        ]

    def _placed(self, matches: list[Match], first: bool) -> Anchor:
        self._hint = None
        for number, match in enumerate(matches):
            before = None if first and not number else self.anchors[-1]
            self.anchors.append(self._filtered(match, before))
        return self.anchors[-1]

    def _filtered(self, match: Match, before: Anchor | None) -> Anchor:
        """Faint stains place one keyframe only roughly, so the last ones count too."""
        pose = self._pose_by(match, match.new)
        variance = (match.sigma * (1 if match.in_tunnel else IN_TUNNEL / IN_THE_OPEN)) ** 2
        if before is None or before.keyframe > match.new:
            return Anchor(match.new, pose, variance)
        steps = self._steps[before.keyframe + 1 : match.new + 1]
        prior = before.variance + sum(step.sigma for step in steps) ** 2
        predicted = (
            before.pose @ invert(self.own.poses[before.keyframe]) @ self.own.poses[match.new]
        )
        axis = np.linalg.eigh(match.covariance[3:, 3:])[1][:, -1]
        slide = axis * (axis @ (invert(pose) @ predicted)[:3, 3])
        kept = variance / (variance + prior)
        return Anchor(match.new, pose @ rigid(None, kept * slide), kept * prior)

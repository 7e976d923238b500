"""Recognises the places of a map, keyframe by keyframe. It runs off the scans' path.

Tunnels repeat themselves, and one false match is worse than a hundred missed. So the first must be
singled out by the verifier, allowed by the odometry and borne out by more keyframes. After that,
each is predicted by the last and only refined.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tunnel_slam.geometry import Array, invert, separation
from tunnel_slam.graph.pose_graph import Chain, Tie, solve
from tunnel_slam.mapping.fingerprints import Fingerprints
from tunnel_slam.mapping.keyframe_map import KeyframeMap, Submap
from tunnel_slam.mapping.places import REPEAT, Match, Place, Registrar, followed, registered

AGREEING = 3  # keyframes
FEWEST_POINTS = 500
MEMORY = 12  # keyframes for which a match waits for others
AGREED_TURN = math.radians(1.5)
PATIENCE = 4  # misses, after which the lock is lost, or the search slows down
LEAST_LIKENESS, RIVAL, TWIN = 0.2, 0.6, 0.85
BESIDE = 0.5  # metres; from nearer, what travels with the sensor would match too
SHORTEST_LOOP = 25.0  # metres driven
NEARBY = 3.0  # metres of leeway within which the odometry alone chooses the keyframe
SOLVE_EVERY = 10  # matches
HINT_REACH = 4.0  # metres


@dataclass(frozen=True)
class Step:
    """A new keyframe, with the odometry's view of it."""

    submap: Submap
    pose: Array
    from_last: Array
    covariance: Array  # of `from_last`
    driven: float  # metres since the start
    doubt: float  # metres of error gathered since the start, one sigma
    reach: float  # metres within which another keyframe sees the same


@dataclass(frozen=True)
class Anchor:
    """Where the new keyframe of a match lies in the map."""

    pose: Array
    match: Match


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

    def add(self, step: Step, hurried: bool) -> Anchor | None:
        """News of the map's frame, if there is any. When `hurried`, it only takes note."""
        poses = self.own.poses
        poses.append(poses[-1] @ step.from_last if poses else step.pose)
        self.own.submaps.append(step.submap)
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
        self._locked, self._waiting = True, []
        return self._placed(match, first=len(accepted) > 1)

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

    def _distances(self, position: Array, indices: Array | range) -> Array:
        poses = self._known.poses
        places = np.array([poses[k][:3, 3] for k in indices]).reshape(-1, 3)
        return np.linalg.norm(places - position, axis=1)

    def _nearest(self, pose: Array, candidates: Array) -> tuple[Place, Array]:
        """The keyframe to compare with, and known_from_new."""
        distances = self._distances(pose[:3, 3], candidates)
        chosen = int(candidates[np.argmin(distances + 2 * (distances < BESIDE))])
        return Place.of(self._known, chosen), invert(self._known.poses[chosen]) @ pose

    def _follow(self, new: Place, candidates: Array) -> Match | None:
        last = self.matches[-1]
        leeway = new.tolerance + 3 * self._doubt_between(last.new, new.index)
        if leeway > NEARBY / 2:
            self._locked = False
            return None
        return followed(new, *self._nearest(self._pose_by(last, new.index), candidates), leeway)

    def _register(
        self, new: Place, known: Place, guess: Array, possible: Callable[[Array], bool] | None
    ) -> Match | None:
        return registered(new, known, [*self._registrar(new, known, guess), guess], possible)

    def _recognise(
        self, new: Place, candidates: Array, possible: Callable[[int, Array], bool] | None
    ) -> Match | None:
        """Among many keyframes. If two places far apart both fit, neither is taken."""

        def attempt(index: int, guess: Array) -> Match | None:
            allowed = (lambda pose: possible(index, pose)) if possible else None
            return self._register(new, Place.of(self._known, index), guess, allowed)

        if not (answers := self._fingerprints.likest(self.own, new.index, candidates.tolist())):
            return None
        best, second = answers
        if best.score < LEAST_LIKENESS or (new.in_tunnel and second.score > TWIN * best.score):
            return None
        match = attempt(best.index, best.known_from_new)
        if match and second.score > RIVAL * best.score:
            rival = attempt(second.index, second.known_from_new)
            if rival and separation(*(self._pose_by(m, new.index) for m in (match, rival)))[0] > 1:
                return None
        return match

    @abstractmethod
    def _candidates(self, index: int) -> Array: ...

    @abstractmethod
    def _search(self, new: Place, candidates: Array) -> Match | None: ...

    @abstractmethod
    def _placed(self, match: Match, first: bool) -> Anchor | None: ...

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
        distances = self._distances(self.own.poses[index][:3, 3], old)
        return old[distances < step.reach + self._leeway(old, index)]

    def _search(self, new: Place, candidates: Array) -> Match | None:
        pose = self.own.poses[new.index]

        def possible(known: int, known_from_new: Array) -> bool:
            distance, turn = separation(self._known.poses[known] @ known_from_new, pose)
            return bool(distance < self._leeway(np.array(known), new.index) and turn < 0.35)

        if new.in_tunnel and self._leeway(candidates, new.index).max() > NEARBY:
            return self._recognise(new, candidates, possible)
        known, guess = self._nearest(pose, candidates)
        match = self._register(new, known, guess, lambda pose: possible(known.index, pose))
        leeway = float(self._leeway(np.array(known.index), new.index))
        # Like fixtures single out no place, but the odometry may leave only one of them.
        return match or (followed(new, known, guess, leeway) if leeway < 2 * REPEAT else None)

    def ties(self, nodes: list[int] | range) -> list[Tie]:
        return [
            Tie(nodes[m.known], nodes[m.new], m.known_from_new, m.covariance) for m in self.matches
        ]

    def _placed(self, match: Match, first: bool) -> Anchor | None:
        """The whole graph is solved for the first match of a stretch, and then now and again."""
        self._unsolved += 1
        count = len(self._steps)
        if first or self._unsolved >= SOLVE_EVERY:
            chain = Chain([self._steps[0].pose], [step.covariance for step in self._steps])
            for step in self._steps[1:]:
                chain.poses.append(chain.poses[-1] @ step.from_last)
            self.own.poses[:] = solve(chain, self.ties(range(count)), self.own.poses, anchored=True)
            self._unsolved = 0
        return Anchor(self._known.poses[match.known] @ match.known_from_new, match)


class Localiser(Revisits):
    """The known places are those of a saved map, which never moves."""

    FOLLOW_EVERY = 1

    def __init__(self, known: KeyframeMap, registrar: Registrar) -> None:
        super().__init__(known, registrar)
        self._hint: tuple[int, Array] | None = None

    def hint(self, keyframe: int, pose: Array) -> Anchor | None:
        """Somebody says that this keyframe is about there."""
        self._hint, self._locked, self._misses, self._waiting = (keyframe, pose), False, 0, []
        return self._try(keyframe)

    def _candidates(self, index: int) -> Array:
        everywhere = np.arange(len(self._known.poses))
        if not self._locked:
            return everywhere
        distances = self._distances(self._pose_by(self.matches[-1], index)[:3, 3], everywhere)
        return everywhere[distances < 2 * self._steps[index].reach]

    def _search(self, new: Place, candidates: Array) -> Match | None:
        match = self._near_hint(new, candidates)
        # A parked robot has but one keyframe, and the hint stands for the others.
        self._needed = 1 if match else AGREEING
        return match or self._recognise(new, candidates, None)

    def _near_hint(self, new: Place, candidates: Array) -> Match | None:
        hint, poses = self._hint, self.own.poses
        if hint is None or new.index > hint[0] + MEMORY:
            return None
        hinted = hint[1] @ invert(poses[hint[0]]) @ poses[new.index]
        places = np.array(self._known.poses)[:, :3, 3]
        nearest = np.argmin(np.linalg.norm(places[:, :2] - hinted[:2, 3], axis=1))
        hinted[2, 3] = places[nearest, 2]  # a click has no height
        known, guess = self._nearest(hinted, candidates)

        def possible(known_from_new: Array) -> bool:
            distance, turn = separation(known_from_new, guess)
            return distance < HINT_REACH and turn < math.pi / 2

        return self._register(new, known, guess, possible)

    def ties(self, nodes: list[int] | range) -> list[Tie]:
        return [
            Tie(None, nodes[m.new], self._pose_by(m, m.new), m.covariance) for m in self.matches
        ]

    def _placed(self, match: Match, first: bool) -> Anchor | None:
        self._hint = None
        return Anchor(self._pose_by(match, match.new), match)

from itertools import combinations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tunnel_slam.geometry import from_quaternion, from_vector, invert, rigid, separation
from tunnel_slam.registration.synchronisation import (
    agreeing,
    fuse,
    relative_poses,
    reweighted,
    synchronise,
)


def random_poses(rng, count):
    return np.array(
        [rigid(from_quaternion(rng.normal(size=4)), rng.normal(size=3)) for _ in range(count)]
    )


@given(st.integers(0, 1999), st.integers(2, 9))
def test_exact_pairs_of_any_connected_graph_give_the_poses(seed, count):
    rng = np.random.default_rng(seed)
    truth = random_poses(rng, count)
    tree = [rng.permutation([rng.integers(scan), scan]) for scan in range(1, count)]
    pairs = tree + [rng.choice(count, 2, replace=False) for _ in range(rng.integers(count))]
    confidences = rng.uniform(0.1, 1, len(pairs))
    poses = synchronise(count, pairs, relative_poses(truth, pairs), confidences)
    np.testing.assert_allclose(poses, invert(truth[0]) @ truth, atol=1e-8)


def test_each_component_starts_at_the_identity():
    truth, pairs = random_poses(np.random.default_rng(1), 5), [(3, 0), (1, 4), (0, 1)]
    poses = synchronise(5, pairs, relative_poses(truth, pairs), [1, 1, 0])
    np.testing.assert_allclose(poses[:3], [np.eye(4)] * 3)
    np.testing.assert_allclose(poses[3:], relative_poses(truth, [(0, 3), (1, 4)]), atol=1e-9)
    np.testing.assert_allclose(reweighted(2, [], [], [])[0], [np.eye(4)] * 2)


def test_reweighting_weakens_wrong_pairs_and_cutting_removes_them():
    rng = np.random.default_rng(2)
    truth, pairs = random_poses(rng, 10), list(combinations(range(10), 2))
    noise = [from_vector(rng.normal(0, 0.003, 6)) for _ in pairs]
    transforms, wrong = relative_poses(truth, pairs) @ noise, rng.permutation(len(pairs))[:9]
    transforms[wrong] = random_poses(rng, len(wrong))
    local = np.ones(len(pairs))

    def worst(poses):
        return np.max(list(map(separation, poses, invert(truth[0]) @ truth)))

    unweighted = worst(synchronise(10, pairs, transforms, local))
    assert worst(reweighted(10, pairs, transforms, local)[0]) < unweighted / 2
    poses, kept = agreeing(10, pairs, transforms, local, tolerance=0.1)
    assert worst(poses) < 0.03
    assert set(np.flatnonzero(~kept)) == set(wrong)


def test_either_confidence_can_veto_a_pair():
    fused = fuse(np.array([0.0, 1.0, 0.0, 0.5]), np.array([1.0, 0.0, 0.0, 1.0]))
    np.testing.assert_allclose(fused, [0, 0, 0, 2 / 3])

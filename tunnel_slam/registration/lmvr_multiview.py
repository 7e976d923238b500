"""LMVR over many scans: its blocks reweigh each pair's matches under the synchronised poses."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import torch

from tunnel_slam.geometry import Array
from tunnel_slam.registration.learned import LearnedRegistrar
from tunnel_slam.registration.lmvr import EXTENT, LMVR, ROUNDS
from tunnel_slam.registration.synchronisation import (
    components,
    fuse,
    global_confidence,
    relative_poses,
    residuals,
    synchronise,
)

LEAST_CONFIDENCE = 0.85  # of a pair that stays in the graph


@torch.inference_mode()
def multiview_guesses(
    registrar: LearnedRegistrar, clouds: Sequence[Array]
) -> dict[tuple[int, int], Array]:
    """i_from_j for each i < j that a chain of confident pairs joins."""
    model, described = registrar.model, registrar.describe_all(clouds)
    assert isinstance(model, LMVR)
    pairs = list(combinations([k for k, cloud in enumerate(described) if cloud.views], 2))
    if not pairs:
        return {}
    matches = [
        model.correspond(registrar.encoding(described[j]), registrar.encoding(described[i]))
        for i, j in pairs
    ]
    fits = [model.fits(pair)[-1] for pair in matches]
    poses: Array | None = None
    for _ in range(ROUNDS):
        transforms = np.array([fit.transform for fit in fits])
        confidences = np.array([float(fit.confidence.sigmoid()) for fit in fits])
        kept = confidences >= LEAST_CONFIDENCE
        confidences[~kept] = 0
        if poses is not None:
            misfits = residuals(poses, pairs, transforms, EXTENT)[kept]
            confidences[kept] = fuse(confidences[kept], global_confidence(misfits))
        poses = synchronise(len(clouds), pairs, transforms, confidences)
        labels, implied = (
            components(len(clouds), np.array(pairs)[kept]),
            relative_poses(poses, pairs),
        )
        joined = [k for k, (i, j) in enumerate(pairs) if labels[i] == labels[j]]
        for k in joined:
            fits[k] = model.fit(matches[k], implied[k], fits[k])
    frames = {k: cloud.views[0].view_from_scan for k, cloud in enumerate(described) if cloud.views}
    return {
        pairs[k]: np.linalg.inv(frames[pairs[k][0]]) @ implied[k] @ frames[pairs[k][1]]
        for k in joined
    }

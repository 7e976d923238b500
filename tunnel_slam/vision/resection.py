"""The motion between two images, and the camera's calibration, from features on known planes."""

from dataclasses import dataclass

import cv2
import numpy as np

from tunnel_slam.geometry import Array, adjoint, from_vector, invert, rigid, rotation_exp, to_vector
from tunnel_slam.tracking.residuals import robust_weights
from tunnel_slam.vision.calibration import Calibration, Exposure

INLIER_PIXELS = 1.0
FEWEST_INLIERS = 15
JITTER = 0.003  # seconds, of a stamp that was taken on arrival
LEAST_NOISE = 0.2  # pixels
GROWTH_NOISE = 10.0  # a feature that has grown by a tenth is off by 40 % more
CORRELATION = 4.0  # neighbouring features share their errors
MOTION, VALUES = slice(6), slice(6, 13)  # among the unknowns; the two stamps' jitters follow


@dataclass(frozen=True)
class Landmarks:
    """Features of an anchor image. Each lies where its ray meets a plane that the LiDAR saw."""

    exposure: Exposure
    rays: Array  # N x 2, on the plane z = 1
    planes: Array  # N x 6: a point and the normal, in the frame of the anchor's sweep

    def only(self, rows: Array) -> "Landmarks":
        return Landmarks(self.exposure, self.rays[rows], self.planes[rows])

    def locate(self, camera: Array) -> tuple[Array, Array]:
        """Their positions, and their rays scaled to a unit step along the normal."""
        directions = self.rays @ camera[:3, :2].T + camera[:3, 2]
        normals = self.planes[:, 3:]
        directions /= np.einsum("ij,ij->i", normals, directions)[:, None]
        heights = np.einsum("ij,ij->i", normals, self.planes[:, :3] - camera[:3, 3])
        return camera[:3, 3] + heights[:, None] * directions, directions


@dataclass(frozen=True)
class Expectation:
    """What the LiDAR and the IMU say of the motion from the anchor's sweep to this one."""

    motion: Array
    covariance: Array
    walls: Array  # the information in it that the result may lean on: none along the axis


@dataclass(frozen=True)
class Resection:
    motion: Array  # from the images and the walls alone, given the calibration
    covariance: Array
    inliers: Array
    calibration: Calibration  # refined with the expectation


def _motion_slopes(points: Array, by_point: Array) -> Array:
    """N x 2 x 6: how pixels follow a small motion of `points`, given how they follow the points."""
    x, y, z = points.T[:, :, None]
    a, b, c = by_point.transpose(2, 0, 1)
    return np.stack([y * c - z * b, z * a - x * c, x * b - y * a, a, b, c], -1)


@dataclass(frozen=True)
class Problem:
    landmarks: Landmarks
    exposure: Exposure
    rays: Array
    sure: Array  # N x 2 x 2: projects each error onto the directions in which it was measured
    focal: float
    expected: Expectation
    calibration: Calibration

    def _linearise(self, motion: Array, rest: Array) -> tuple[Array, Array]:
        """N x 2 errors in pixels, and their N x 2 x 15 slopes."""
        values, marks = rest[:7], self.landmarks
        first, mount = marks.exposure.pose(values, rest[7]), self.exposure.pose(values, rest[8])
        points, directions = marks.locate(first)
        second = motion @ mount
        local = (points - second[:3, 3]) @ second[:3, :3]
        nearness = self.focal / np.maximum(local[:, 2:], 0.1)
        seen = local[:, :2] * nearness
        by_local = np.zeros((len(local), 2, 3))
        by_local[:, 0, 0] = by_local[:, 1, 1] = nearness[:, 0]
        by_local[:, :, 2] = -seen * nearness / self.focal
        by_second = -_motion_slopes(local, by_local)
        # When the anchor camera moves, a landmark slides on its plane.
        by_point = by_local @ second[:3, :3].T
        by_point -= (by_point @ directions[:, :, None]) * marks.planes[:, None, 3:]
        in_first = (points - first[:3, 3]) @ first[:3, :3]
        by_first = _motion_slopes(in_first, by_point @ first[:3, :3])

        chain = np.zeros((12, 15))
        chain[:6, VALUES], chain[6:, VALUES] = (
            exposure.slopes(values) for exposure in (marks.exposure, self.exposure)
        )
        chain[:6, 13], chain[6:, 14] = chain[:6, 12], chain[6:, 12]
        chain[6:, MOTION] = adjoint(invert(mount))
        slopes = np.concatenate([by_first, by_second], -1).reshape(-1, 12) @ chain
        return seen - self.focal * self.rays, slopes.reshape(-1, 2, 15)

    def _refine(self, motion: Array, scales: tuple[float, ...]) -> Resection | None:
        prior = np.zeros((15, 15))
        prior[MOTION, MOTION] = np.linalg.inv(self.expected.covariance)
        prior[VALUES, VALUES] = np.linalg.inv(self.calibration.covariance)
        prior[13, 13] = prior[14, 14] = JITTER**-2
        rest = mean = np.append(self.calibration.values, [0.0, 0.0])
        # The more a feature has grown, the less it looks the same.
        first = self.landmarks.exposure.pose(self.calibration.values)
        points = self.landmarks.locate(first)[0]
        ranges = [
            np.linalg.norm(points - place[:3, 3], axis=1) for place in (first, motion @ first)
        ]
        blur = np.hypot(1, GROWTH_NOISE * np.log(ranges[0] / ranges[1]))
        for scale in scales:
            misses, slopes = self._linearise(motion, rest)
            errors, slopes = np.einsum("nij,nj->ni", self.sure, misses), self.sure @ slopes
            lengths = np.hypot(*errors.T) / blur
            noise = max(LEAST_NOISE, 0.85 * np.median(lengths.clip(max=scale)))
            weights = robust_weights(lengths, scale) / (CORRELATION * (noise * blur) ** 2)
            weighted = slopes * weights[:, None, None]
            hessian = weighted.reshape(-1, 15).T @ slopes.reshape(-1, 15)
            pulls = np.einsum("nki,nk->ni", weighted, errors)
            strain = np.append(to_vector(invert(self.expected.motion) @ motion), rest - mean)
            joint = np.linalg.inv(hessian + prior)
            step = -joint @ (pulls.sum(0) + prior @ strain)
            motion, rest = motion @ from_vector(step[MOTION]), rest + step[6:]
        inliers = np.hypot(*(errors + slopes @ step).T) < INLIER_PIXELS * blur
        if inliers.sum() < FEWEST_INLIERS:
            return None

        # The camera must find the axis by itself, so a last step leaves the rest of the prior out.
        walls = self.expected.walls
        alone = np.linalg.inv(hessian[MOTION, MOTION] + walls + 1e-6 * np.eye(6))
        pull = (pulls.sum(0) + hessian @ step)[MOTION] + walls @ (strain + step)[MOTION]
        own_step = -alone @ pull
        scatter, leak = pulls[:, MOTION] @ alone, alone @ hessian[MOTION, 6:]
        return Resection(
            motion @ from_vector(own_step),
            CORRELATION * scatter.T @ scatter + leak @ joint[6:, 6:] @ leak.T,
            inliers,
            Calibration(rest[:7], joint[VALUES, VALUES]),
        )

    def solve(self, guess: Array) -> Resection | None:
        near_guess = self._refine(guess, (12.0, 3.0, 1.5, 1.0))
        if near_guess and near_guess.inliers.mean() > 0.6:
            return near_guess
        values = self.calibration.values
        solved, turn, shift, _ = cv2.solvePnPRansac(
            self.landmarks.locate(self.landmarks.exposure.pose(values))[0],
            self.rays,
            np.eye(3),
            None,
            reprojectionError=INLIER_PIXELS / self.focal,
            flags=cv2.SOLVEPNP_AP3P,
        )
        afresh = None
        if solved and np.isfinite([turn, shift]).all():
            camera = invert(rigid(rotation_exp(turn.ravel()), shift.ravel()))
            afresh = self._refine(camera @ invert(self.exposure.pose(values)), (3.0, 3.0, 1.5, 1.0))
        return max(filter(None, (near_guess, afresh)), key=lambda r: r.inliers.sum(), default=None)

"""The motion between two images, and the camera's calibration, from features on known planes."""

from dataclasses import dataclass

import cv2
import numpy as np

from tunnel_slam.geometry import Array, adjoint, from_vector, invert, rigid, rotation_exp, to_vector
from tunnel_slam.pointops import inlined, kernel
from tunnel_slam.tracking.residuals import robust_weights
from tunnel_slam.vision.calibration import Calibration, Exposure

INLIER_PIXELS = 1.0
FEWEST_INLIERS = 15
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


@inlined
def _follow_camera(camera: Array, offset: Array, by_point: Array, slopes: Array) -> None:
    """How an error follows a small motion of a camera that takes a point along with it."""
    for k in range(3):
        x, y, z = camera[0, k], camera[1, k], camera[2, k]
        slopes[3 + k] = x * by_point[0] + y * by_point[1] + z * by_point[2]
        slopes[k] = (
            (y * offset[2] - z * offset[1]) * by_point[0]
            + (z * offset[0] - x * offset[2]) * by_point[1]
            + (x * offset[1] - y * offset[0]) * by_point[2]
        )


@kernel
def _reproject(
    first: Array, second: Array, points: Array, slides: Array, rays: Array, sure: Array
) -> tuple[Array, Array]:
    """N x 2 errors on the plane z = 1, and their slopes by the two cameras' motions.

    `slides` holds each landmark's ray and normal: it stays on its plane as the first camera moves.
    """
    errors, slopes = np.empty((len(points), 2)), np.empty((len(points), 2, 12))
    from_first, from_second, local, by_point = np.empty((4, 3))
    for i in range(len(points)):
        local[:] = 0
        for k in range(3):
            from_first[k], from_second[k] = points[i, k] - first[k, 3], points[i, k] - second[k, 3]
            for m in range(3):
                local[m] += second[k, m] * from_second[k]
        depth = max(local[2], 0.1)
        x, y = local[0] / depth, local[1] / depth
        for row in range(2):
            a, b, along_ray = sure[i, row, 0], sure[i, row, 1], 0.0
            errors[i, row] = a * (x - rays[i, 0]) + b * (y - rays[i, 1])
            for k in range(3):
                by_point[k] = (a * x + b * y) * second[k, 2] - a * second[k, 0] - b * second[k, 1]
                by_point[k] /= depth
                along_ray += by_point[k] * slides[i, k]
            _follow_camera(second, from_second, by_point, slopes[i, row, 6:])
            for k in range(3):
                by_point[k] = along_ray * slides[i, 3 + k] - by_point[k]
            _follow_camera(first, from_first, by_point, slopes[i, row, :6])
    return errors, slopes


@dataclass(frozen=True)
class Problem:
    landmarks: Landmarks
    exposure: Exposure
    rays: Array
    sure: Array  # N x 2 x 2: projects each error onto the directions in which it was measured
    focal: float
    expected: Expectation
    calibration: Calibration

    def _chain(self, values: Array) -> Array:
        """12 x 15: how the two cameras move with the unknowns."""
        chain = np.zeros((12, 15))
        chain[:6, VALUES] = self.landmarks.exposure.slopes(values)
        chain[6:, VALUES] = self.exposure.slopes(values)
        chain[:6, 13], chain[6:, 14] = chain[:6, 12], chain[6:, 12]
        chain[6:, MOTION] = adjoint(invert(self.exposure.pose(values)))
        return chain

    def _linearise(self, motion: Array, rest: Array) -> tuple[Array, Array]:
        """Errors in pixels, and their slopes by the cameras' motions."""
        values, marks = rest[:7], self.landmarks
        first, mount = marks.exposure.pose(values, rest[7]), self.exposure.pose(values, rest[8])
        points, directions = marks.locate(first)
        slides = np.hstack([directions, marks.planes[:, 3:]])
        return _reproject(first, motion @ mount, points, slides, self.rays, self.focal * self.sure)

    def _refine(self, motion: Array, scales: tuple[float, ...]) -> Resection | None:
        prior = np.zeros((15, 15))
        prior[MOTION, MOTION] = np.linalg.inv(self.expected.covariance)
        prior[VALUES, VALUES] = np.linalg.inv(self.calibration.covariance)
        prior[13, 13] = prior[14, 14] = self.exposure.jitter**-2
        rest = mean = np.append(self.calibration.values, [0.0, 0.0])
        # The more a feature has grown, the less it looks the same.
        first = self.landmarks.exposure.pose(self.calibration.values)
        points = self.landmarks.locate(first)[0]
        ranges = [
            np.linalg.norm(points - place[:3, 3], axis=1) for place in (first, motion @ first)
        ]
        blur = np.hypot(1, GROWTH_NOISE * np.log(ranges[0] / ranges[1]))
        chain = self._chain(self.calibration.values)
        for scale in scales:
            errors, slopes = self._linearise(motion, rest)
            slopes = (slopes.reshape(-1, 12) @ chain).reshape(-1, 2, 15)
            lengths = np.hypot(*errors.T) / blur
            noise = max(LEAST_NOISE, 0.85 * min(np.sort(lengths)[len(lengths) // 2], scale))
            weights = robust_weights(lengths, scale) / (CORRELATION * (noise * blur) ** 2)
            weighted = slopes * weights[:, None, None]
            hessian = weighted.reshape(-1, 15).T @ slopes.reshape(-1, 15)
            pulls = np.einsum("nki,nk->ni", weighted, errors)
            strain = np.append(to_vector(invert(self.expected.motion) @ motion), rest - mean)
            joint = np.linalg.inv(hessian + prior)
            step = -joint @ (pulls.sum(0) + prior @ strain)
            motion, rest = motion @ from_vector(step[MOTION]), rest + step[6:]
        limit = np.clip(3 * noise, INLIER_PIXELS, 2 * INLIER_PIXELS)
        inliers = np.hypot(*(errors + slopes @ step).T) < limit * blur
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

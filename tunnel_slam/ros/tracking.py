"""The node's second thread: it tracks the clouds, and carries out orders between them."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from tunnel_slam.errors import OutputError
from tunnel_slam.formats.messages import frame_of, pose_of
from tunnel_slam.formats.static_tf import StaticTree
from tunnel_slam.geometry import Array
from tunnel_slam.inputs.feed import Feed
from tunnel_slam.results import Estimate
from tunnel_slam.ros.health import Health
from tunnel_slam.ros.inbox import Inbox, Letter
from tunnel_slam.ros.keeper import Keeper
from tunnel_slam.ros.outputs import Outputs
from tunnel_slam.ros.services import pass_on


class Tracking:
    def __init__(
        self,
        new_feed: Callable[[StaticTree], Feed],
        inbox: Inbox,
        outputs: Outputs,
        health: Health,
        log: Any,
    ) -> None:
        self._new_feed, self._inbox, self._outputs = new_feed, inbox, outputs
        self._health, self._log = health, log
        self._feed = new_feed(StaticTree())
        self._keeper = Keeper(self._feed)
        self._hint: Array | None = None

    def run(self) -> None:
        try:
            for letter in self._inbox:
                if letter.kind == "points":
                    self._answer(letter)
                elif letter.kind == "save":
                    self._keeper.save_map().add_done_callback(partial(pass_on, to=letter.message))
                elif letter.kind == "reset":
                    self._reset(letter.message)
                elif letter.kind == "hint":
                    self._take_hint(letter.message)
                else:
                    self._feed.admit(self._feed.intake.decode(*letter))
        finally:
            self._finish()

    def _answer(self, letter: Letter) -> None:
        scan = self._feed.admit(cloud := self._feed.intake.decode(*letter))
        if self._feed.intake.timing.replay_restarted:
            self._log.warning("the clouds' stamps went back; starting a new run")
            self._reset(Future())
            scan = self._feed.admit(cloud)
        feed = self._feed
        feed.slam.hurried = self._inbox.behind
        if scan and (estimate := feed.track(scan, self._publish)):
            self._outputs.show(feed.as_stamped_now(estimate), feed.slam)
            self._health.estimate = estimate
            self._keeper.keep(estimate)
            if self._hint is not None:
                feed.slam.hint(self._hint)
                self._hint = None
        self._health.review(feed, self._keeper.problem)

    def _publish(self, estimate: Estimate) -> None:
        self._outputs.publish_pose(self._feed, estimate)
        self._inbox.answered()

    def _take_hint(self, message: Any) -> None:
        settings, pose = self._feed.slam.settings, pose_of(message.pose.pose)
        if not settings.node.map:
            self._log.warning("/initialpose is for a saved map; launch with map:=DIR")
        elif pose is None or frame_of(message) not in (settings.frames.map, ""):
            self._log.warning(f"/initialpose must be a pose in the frame '{settings.frames.map}'")
        else:
            self._hint = pose

    def _finish(self) -> str:
        self._feed.slam.counts.update(self._inbox.losses())
        if folder := self._keeper.finish():
            self._log.info(f"wrote {folder}")
        return folder

    def _reset(self, outcome: "Future[str]") -> None:
        """The run so far is written, and a new one begins even if that fails."""
        try:
            outcome.set_result(self._finish())
        except OutputError as error:
            self._log.error(str(error))
            outcome.set_exception(error)
        before, self._feed = self._feed.intake, self._new_feed(self._feed.intake.mountings.tree)
        self._feed.intake.camera_info = before.camera_info
        self._keeper, self._health.estimate = Keeper(self._feed), None

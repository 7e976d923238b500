"""Services whose work is done by other threads, while the subscriptions go on."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from rclpy import task
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.node import Node
from std_srvs.srv import Trigger

from tunnel_slam.errors import TunnelSlamError


def offer(node: Node, name: str, order: Callable[[], "Future[str]"]) -> None:
    async def answer(_: Any, response: Any) -> Any:
        done = task.Future(executor=node.executor)
        order().add_done_callback(done.set_result)
        try:
            response.message, response.success = (await done).result(), True
        except TunnelSlamError as error:
            response.message = str(error)
        return response

    node.create_service(Trigger, name, answer, callback_group=MutuallyExclusiveCallbackGroup())


def pass_on(outcome: "Future[str]", to: "Future[str]") -> None:
    if error := outcome.exception():
        to.set_exception(error)
    else:
        to.set_result(outcome.result())

"""The learned registrar in a process of its own, where torch cannot hold up tracking's Python."""

import os
import pickle
import subprocess
import sys
from collections.abc import Hashable
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

from tunnel_slam.errors import InputError, TunnelSlamError
from tunnel_slam.geometry import Array
from tunnel_slam.process import tune_for_tracking

KEPT_CLOUDS = 4
Named = tuple[Hashable, Array]  # the process keeps the encodings of recent names


class WorkerError(TunnelSlamError):
    """The process has ended."""


class Worker:
    """It ends with this process, when its input closes. Calls from several threads take turns."""

    def __init__(self, method: str, weights: Path | None) -> None:
        self._turn = Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, method, *([str(weights)] if weights else [])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
        )

    def _ask(self, request: Any) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        with self._turn:
            try:
                pickle.dump(request, self._process.stdin, pickle.HIGHEST_PROTOCOL)
                self._process.stdin.flush()
                answer = pickle.load(self._process.stdout)
            except (OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
                answer = WorkerError(f"the registrar's process has stopped ({error!r})")
                with suppress(OSError):  # or Python would try to send the rest at its exit
                    self._process.stdin.close()
        if isinstance(answer, TunnelSlamError):
            shared_worker.cache_clear()
            raise answer
        return answer

    def wait_until_ready(self) -> None:
        self._ask(None)

    def guesses(
        self, source: Named, target: Named, node_matches: int | None, facing: Array | None
    ) -> list[Array]:
        """As `LearnedRegistrar.guesses`."""
        return self._ask((source, target, node_matches, facing))


@cache
def shared_worker(method: str, weights: Path | None) -> Worker:
    return Worker(method, weights)


def _serve(method: str, weights: Path | None) -> None:
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # whatever a library prints must not get among the answers
    from tunnel_slam.registration.learned import Described, LearnedRegistrar

    try:
        model = LearnedRegistrar.load(method, weights)
        if model.model.config.general:
            raise InputError(f"{weights} holds a general model; SLAM needs one for tunnels")
    except TunnelSlamError as error:
        pickle.load(sys.stdin.buffer)
        answers.write(pickle.dumps(error))
        return
    kept: dict[Hashable, Described] = {}

    def described(name: Hashable, cloud: Array) -> Described:
        kept[name] = kept.pop(name) if name in kept else model.describe(cloud)
        if len(kept) > KEPT_CLOUDS:
            del kept[next(iter(kept))]
        return kept[name]

    while True:
        request, found = pickle.load(sys.stdin.buffer), []
        if request:
            source, target, node_matches, facing = request
            found = model.guesses(
                described(*source), described(*target), None, node_matches, facing
            )
        answers.write(pickle.dumps(found))


if __name__ == "__main__":
    # Ctrl-C is for the parent. A whole new session would also escape `nice`, as an autogroup.
    os.setpgid(0, 0)
    tune_for_tracking()
    os.nice(5)
    try:
        _serve(sys.argv[1], Path(sys.argv[2]) if sys.argv[2:] else None)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        os._exit(0)  # the parent is gone; torch's teardown would only keep its terminal busy

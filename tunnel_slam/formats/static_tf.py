"""The tree of static transforms."""

from typing import Any

import numpy as np

from tunnel_slam.formats.messages import frame_of, transform_of
from tunnel_slam.geometry import Array, invert


class StaticTree:
    def __init__(self) -> None:
        self._parents: dict[str, tuple[str, Array]] = {}

    def add(self, message: Any) -> None:
        """Merge a TFMessage. A later transform of a child replaces the earlier one."""
        for stamped in message.transforms:
            with np.errstate(invalid="ignore"):
                pose = transform_of(stamped)
            if np.isfinite(pose).all():
                self._parents[stamped.child_frame_id.lstrip("/")] = frame_of(stamped), pose

    def join(self, parent: str, child: str, parent_from_child: Array) -> None:
        """Add an edge between frames that no chain joins yet, keeping all other edges."""
        if self.lookup(parent, child) is None:
            root, root_from_child = list(self._ancestors(child).items())[-1]
            self._parents[root] = parent, parent_from_child @ invert(root_from_child)

    def _ancestors(self, frame: str) -> dict[str, Array]:
        """ancestor_from_frame, nearest first."""
        found = {frame: np.eye(4)}
        while frame in self._parents and self._parents[frame][0] not in found:
            parent, parent_from_child = self._parents[frame]
            found[parent], frame = parent_from_child @ found[frame], parent
        return found

    def lookup(self, target: str, source: str) -> Array | None:
        """target_from_source; None if no static chain joins them."""
        of_target = self._ancestors(target.lstrip("/"))
        for ancestor, ancestor_from_source in self._ancestors(source.lstrip("/")).items():
            if ancestor in of_target:
                return invert(of_target[ancestor]) @ ancestor_from_source
        return None

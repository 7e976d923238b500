"""The unrolled lining: pictures to look at, their values as TIFF, and a table of changes."""

import json
from dataclasses import astuple, fields
from pathlib import Path

import cv2
import numpy as np
import PIL.Image

from tunnel_slam.formats.tables import INSPECTION, as_written, read_rows, table_text
from tunnel_slam.formats.text import read_text
from tunnel_slam.inspection.cells import CELL
from tunnel_slam.inspection.lining import Change, Lining, sheets
from tunnel_slam.inspection.pictures import STYLES, picture

AXES, CHANGES = "lining.json", "changes.csv"
CHANGE_COLUMNS = [field.name for field in fields(Change)]


def write_lining(run: Path, lining: Lining) -> None:
    """`run` is the scratch folder that `RunFolder` moves into place."""
    folder, parts = run / INSPECTION, sheets(lining.shape[0])
    folder.mkdir(exist_ok=True)
    for layer, values in lining.layers.items():
        PIL.Image.fromarray(np.ascontiguousarray(values.T)).save(folder / f"{layer}.tif")
        for number, sheet in enumerate(parts, 1):
            name = f"{layer}-{number:03}.png" if len(parts) > 1 else f"{layer}.png"
            drawn = cv2.cvtColor(picture(lining, layer, sheet), cv2.COLOR_RGB2BGR)
            (folder / name).write_bytes(cv2.imencode(".png", drawn)[1])
    axes = {
        "layers": list(lining.layers),
        "left_chainage": lining.first,
        "metres_a_column": CELL,
        "top_clock": 6,
        "hours_a_row": 12 / lining.shape[1],
    }
    (folder / AXES).write_text(json.dumps(axes, indent=2) + "\n")
    if lining.changes is not None:
        rows = (
            [number, *(f"{value:.3f}" for value in astuple(change))]
            for number, change in enumerate(lining.changes, 1)
        )
        (folder / CHANGES).write_text(table_text(["change", *CHANGE_COLUMNS], rows))


def read_lining(run: Path) -> Lining | None:
    if not ((folder := run / INSPECTION) / AXES).exists():
        return None
    with as_written(f"the unrolled lining in {folder}"):
        axes, layers, changes = json.loads(read_text(folder / AXES)), {}, None
        for layer in STYLES:
            if layer in axes["layers"] or layer == "deviation":
                with PIL.Image.open(folder / f"{layer}.tif", formats=["TIFF"]) as file:
                    layers[layer] = np.asarray(file, np.float32).T
        if "change" in layers:
            rows = read_rows(folder / CHANGES)
            changes = [Change(*(float(row[name]) for name in CHANGE_COLUMNS)) for row in rows]
        return Lining(float(axes["left_chainage"]), layers, changes)

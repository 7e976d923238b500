"""Imports the KITTI and 3DMatch checkpoints of GeoTransformer's authors."""

import pickle
import re
from pathlib import Path

import torch
from torch import Tensor

from tunnel_slam.errors import InputError
from tunnel_slam.registration.geotransformer import GeoTransformer
from tunnel_slam.registration.model_config import PUBLISHED

AUTHORS_SUFFIXES = (".tar", ".pth", ".pt")
BLOCKS = {"down": 1, "expand": 2, "deepen": 3}
LAYERS = "transformer.transformer.layers"
# Our names become theirs by each of these in turn.
RENAMES = (
    (r"^dustbin", "optimal_transport.alpha"),
    (r"^project_(in|out)", r"transformer.\1_proj"),
    (r"^embedding\.(d|a)\w+\.project", r"transformer.embedding.proj_\1"),
    (r"\.(q|k|v)(uery|ey|alue)\.", r".attention.attention.proj_\1."),
    (r"\.structure\.", ".attention.attention.proj_p."),
    (r"\.merge\.", ".attention.linear."),
    (r"\.(attention|output)_norm\.", r".\1.norm."),
    (r"\.(expand|squeeze)\.(?=[wb])", r".output.\1."),
    (r"\.norm\.(?=[wb])(?<=_\d\.norm\.)", ".norm_conv.norm."),
    (r"\.first_block\.norm\.", ".first_block.norm_conv.norm."),
    (r"\.first_block\.", ".encoder1_2."),
    (r"\.first_norm\.", ".encoder1_1.norm.norm."),
    (r"\.first\.", ".encoder1_1.convolve."),
    (r"\.convolve\.mix\.weight", ".KPConv.weights"),
    (r"\.convolve(\.mix)?\.", ".KPConv."),
    (r"\.narrow\.", ".unary1."),
    (r"\.widen\.", ".unary2."),
    (r"\.shortcut\.", ".unary_shortcut."),
    (r"(unary\w+|decoder\d)\.1\.", r"\1.norm.norm."),
    (r"(unary\w+|decoder\d)\.(0\.)?(?=[wb])", r"\1.mlp."),
)
# The sinusoid's frequencies are fixed, and softmax cancels the bias of the structure term.
REDUNDANT = re.compile(r".*(\.div_term|\.proj_p\.bias)")


def _their_name(name: str) -> str:
    name = re.sub(
        r"(down|expand|deepen)\.(\d)", lambda m: f"encoder{int(m[2]) + 2}_{BLOCKS[m[1]]}", name
    )
    name = re.sub(r"up\.(\d)", lambda m: f"decoder{int(m[1]) + 2}", name)
    name = re.sub(
        r"^(own|cross)\.(\d)", lambda m: f"{LAYERS}.{2 * int(m[2]) + (m[1] == 'cross')}", name
    )
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _read(path: Path) -> dict[str, Tensor]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)["model"]
        return {name.removeprefix("module."): tensor.float() for name, tensor in state.items()}
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} is damaged or holds more than weights; it was not run") from error
    except (RuntimeError, EOFError, KeyError, IndexError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a GeoTransformer checkpoint") from error


def import_checkpoint(path: Path) -> GeoTransformer:
    theirs = _read(path)
    kind = "kitti" if any(".encoder5_" in name for name in theirs) else "3dmatch"
    model, state = GeoTransformer(PUBLISHED[kind]), {}
    for name, expected in model.state_dict().items():
        their_name = _their_name(name)
        tensor = theirs.pop(their_name, None)
        if tensor is not None and tensor.ndim == 3:  # KPConv: kernel points x inputs x outputs
            tensor = tensor.flatten(0, 1).T
        if tensor is None or tensor.shape != expected.shape:
            raise InputError(f"{path} lacks {their_name} in the shape of the {kind} model")
        state[name] = tensor
    if unknown := [name for name in theirs if not REDUNDANT.fullmatch(name)]:
        raise InputError(f"{path} holds {unknown[0]}, which the {kind} model does not have")
    model.load_state_dict(state)
    return model

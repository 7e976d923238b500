"""A whole training: data in, a weights file out. It can stop and resume."""

import os
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from tunnel_slam.errors import InputError, OutputError
from tunnel_slam.formats.atomic import atomic, refuse_existing
from tunnel_slam.progress import Progress, silent
from tunnel_slam.registration.authors import AUTHORS_SUFFIXES
from tunnel_slam.registration.checkpoint import FORMAT_VERSION, best_device, save_model
from tunnel_slam.registration.model import Model
from tunnel_slam.training.loop import Trainer, successes
from tunnel_slam.training.pairs import Split
from tunnel_slam.training.recipe import Recipe
from tunnel_slam.training.simulated import simulated_split
from tunnel_slam.training.team import Team, joined_team

CHECKPOINT_STEPS = 1000
BEFORE = "progress/successes_before"


def _state_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.resume")


def _saved_state(out: Path, identity: str, resume: bool) -> dict[str, Tensor] | None:
    """Also refuses, before any work, a name that could not be written or read back."""
    path = _state_path(out)
    if out.suffix.lower() in AUTHORS_SUFFIXES:
        raise OutputError(f"weights are written as safetensors; name them {out.stem}.safetensors")
    out.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(out.parent, os.W_OK):
        raise OutputError(f"{out.parent} is not writable")
    if not resume:
        if path.exists():
            raise OutputError(
                f"{out} is an unfinished training; add --resume or choose another name"
            )
        refuse_existing(out)
        return None
    if not path.exists():
        raise InputError(f"nothing to resume: {path} does not exist")
    try:
        with safe_open(path, "pt") as file:
            began_as = (file.metadata() or {}).get("recipe")
    except SafetensorError as error:
        raise InputError(f"{path} is damaged") from error
    if began_as != identity:
        raise InputError(f"{out} was begun with other arguments; repeat them to resume it")
    return load_file(path)


def _save_state(out: Path, identity: str, state: dict[str, Tensor]) -> None:
    with atomic(_state_path(out)) as scratch:
        scratch.write_bytes(save({k: v.cpu() for k, v in state.items()}, {"recipe": identity}))


def _split(
    recipe: Recipe, model: Model, team: Team, say: Callable[[str], None], progress: Progress
) -> Split:
    if recipe.data is None:
        return simulated_split(recipe.worlds, recipe.scenes, model.config, team.share, progress)
    from tunnel_slam.training.recorded import recorded_split

    split = recorded_split(recipe.data, recipe, model.config, say, progress)
    return Split(split.training, split.validation[team.share])


def train(
    out: Path,
    recipe: Recipe,
    resume: bool = False,
    tell: Callable[[str], None] = print,
    preparing: Progress = silent,
    training: Progress = silent,
    interrupted: Callable[[], bool] = lambda: False,
) -> bool:
    """Write the weights to `out` at every checkpoint. False if `interrupted` ended it early."""
    with joined_team() as team:
        say = tell if team.leads else lambda _: None
        identity = f"format {FORMAT_VERSION}: {recipe} on {team.size}"
        state = team.from_leader(lambda: _saved_state(out, identity, resume))
        torch.manual_seed(0)
        model = recipe.first_model().to(best_device())
        trainer = Trainer(model, recipe.total_steps, recipe.tunes, team)

        def prepared(share: float) -> None:
            if interrupted():
                raise KeyboardInterrupt
            preparing(share)

        split = _split(recipe, model, team, say, prepared)
        (pairs,) = team.counts(len(split.validation))

        def right() -> float:
            return team.counts(successes(model, split.validation))[0]

        def recall(count: float) -> str:
            return f"{count / pairs:.1%} ({count:.0f} of {pairs:.0f} pairs)"

        if state:
            before = float(state.pop(BEFORE))
            trainer.restore(state)
        else:
            before = right()
        say(
            f"{model.config.method} on {team.size} x {best_device().type}, from step {trainer.done}"
        )
        say(f"validation recall before: {recall(before)}")

        losses, after = [], before
        while trainer.done < trainer.steps:
            losses.append(trainer.step(split.training))
            training(trainer.done / trainer.steps)
            finished = trainer.done == trainer.steps
            stopping = team.counts(interrupted())[0] > 0 and not finished
            if not (finished or stopping or trainer.done % CHECKPOINT_STEPS == 0):
                continue
            if team.leads:
                if not finished:
                    _save_state(out, identity, trainer.state() | {BEFORE: torch.tensor(before)})
                save_model(model, out)
            if stopping:
                say(f"stopped at step {trainer.done}; repeat the command with --resume")
                return False
            after, loss = right(), sum(losses) / len(losses)
            say(f"step {trainer.done}: loss {loss:.3f}, validation recall {recall(after)}")
            losses.clear()
        if team.leads:
            _state_path(out).unlink(missing_ok=True)
        say(f"validation recall after: {recall(after)}; saved {out}")
        if after < before:
            say("warning: the new weights do worse there than the ones that they started from")
        return True

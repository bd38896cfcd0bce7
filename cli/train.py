"""`burstport train`."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from burstport.errors import BurstportError, require
from burstport.files import check_destination

from ..train.settings import Mix, Optimizer, Precision, Settings, Stage
from .output import print_json, progress, results


class _ProgressHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        progress.print(record.getMessage(), soft_wrap=True)


_HANDLER = _ProgressHandler()


def show_log() -> None:
    """Print what training and evaluation report, above any progress bar."""
    logger = logging.getLogger("burstport.train")
    logger.setLevel(logging.INFO)
    logger.addHandler(_HANDLER)


def train(
    model: Annotated[str, Argument(help="A model such as mca-ssm:paper, or a checkpoint to fine-tune.")],
    data: Annotated[Path, Option(help="A folder of photos, Live Photos, tripod bursts, or a published data set.")],
    output: Annotated[Path, Option("--output", "-o", help="The run's folder. The same command resumes it.")],
    steps: Annotated[int | None, Option(help="Train for this many steps.")] = None,
    minutes: Annotated[float | None, Option(help="Train for this long; the schedule follows the clock.")] = None,
    batch: Annotated[int | None, Option(help="Examples per step in each process.")] = None,
    patch: Annotated[int | None, Option(help="Side of an example: Bayer cells, or output pixels for lpenet.")] = None,
    lr: Annotated[float | None, Option(help="The peak learning rate. Muon's is ten times this.")] = None,
    optimizer: Annotated[Optimizer | None, Option(help="SOAP and Muon leave biases and gains to Adam.")] = None,
    precision: Annotated[Precision, Option(help="auto is bf16 where the processor has it.")] = "auto",
    compile_: Annotated[bool, Option("--compile", help="Use torch.compile.")] = False,
    seed: Annotated[int, Option(help="For the first weights and the examples.")] = 0,
    weights: Annotated[Path | None, Option(help="Fine-tune from these weights.")] = None,
    validation: Annotated[Path | None, Option(help="Validate on this folder, and hold nothing of --data out.")] = None,
    stage: Annotated[Stage, Option(help="adversarial adds the GAN; flow trains only the flow network.")] = "fidelity",
    teacher: Annotated[Path | None, Option(help="Distil from this checkpoint of the same model.")] = None,
    flow_weights: Annotated[Path | None, Option(help="Your own SpyNet for mca-ssm:paper, kept frozen.")] = None,
    perceptual: Annotated[bool | None, Option(help="lpenet's VGG loss. On for the paper preset.")] = None,
    mix: Annotated[
        Mix | None, Option(help="Bursts from photos: many cameras and mishaps, or SyntheticBurst's.")
    ] = None,
    motion: Annotated[Path | None, Option(help="Train on tripod scenes, with motion from measure-motion.")] = None,
    trajectory_share: Annotated[float, Option(help="Of tripod bursts; the rest draw each frame alone.")] = 0.5,
    int8: Annotated[bool, Option("--int8", help="Fine-tune with int8 simulated, as export will run it.")] = False,
    profile: Annotated[bool, Option("--profile", help="Show where a step's time goes, and write nothing.")] = False,
    save_seconds: Annotated[float, Option(min=0, help="Time between validations and checkpoints.")] = 120,
    json: Annotated[bool, Option("--json", help="Print the outcome as JSON.")] = False,
) -> None:
    """Train a network, and write its averaged weights to RUN/model.safetensors."""
    settings = Settings(
        data=data,
        validation=validation,
        steps=steps,
        minutes=minutes,
        batch=batch,
        patch=patch,
        lr=lr,
        optimizer=optimizer,
        precision=precision,
        seed=seed,
        stage=stage,
        teacher=teacher,
        flow_weights=flow_weights,
        perceptual=perceptual,
        mix=mix,
        motion=motion,
        trajectory_share=trajectory_share,
        int8=int8,
        compile=compile_,
        save_seconds=save_seconds,
    )
    require("train", "torch", "accelerate", "tensorboard")
    from burstport.model_names import is_built_in
    from burstport.models import build_model, load_model

    from ..train.checkpoint import WEIGHTS
    from ..train.loop import Trainer

    show_log()
    if weights or (not is_built_in(model) and Path(model).is_file()):
        network = load_model(model, weights)
    else:  # a run that an earlier release started keeps its shape
        network = build_model(model, seed, like=output / WEIGHTS if (output / WEIGHTS).is_file() else None)
    trainer = Trainer(network, output, settings)
    if profile:
        from ..train.profiling import profile_steps

        (print_json if json else _print_profile)(profile_steps(trainer.step, trainer.accelerator.device))
        return
    outcome = trainer.train(console=progress)
    if not trainer.accelerator.is_main_process:
        return
    if json:
        print_json(asdict(outcome) | {"weights": str(outcome.weights)})
    else:
        results.print(f"Wrote {outcome.weights} after {outcome.steps} steps.", soft_wrap=True)


def _print_profile(profile: dict[str, Any]) -> None:
    results.print(f"A step takes {profile['milliseconds']:.0f} ms on {profile['device']}, under the profiler.")
    for shares in (profile["parts"], profile["operators"]):
        results.print("", *(f"{share:6.1%}  {name}" for name, share in shares.items()), sep="\n")


def measure_motion(
    inputs: Annotated[list[Path], Argument(help="Hand-held clips, or folders of bursts with one burst in each.")],
    output: Annotated[Path, Option("--output", "-o", help="The JSON file to write.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")] = False,
) -> None:
    """Measure the homographies of hand-held captures, for `train --motion`."""
    from ..train.data import handheld

    check_destination(output, overwrite=overwrite, inputs=inputs)
    if output.suffix.lower() != ".json":
        raise BurstportError(f"Motion is written as JSON. Give an output that ends in .json, not {output.name}.")
    show_log()
    motion = handheld.measure_motion(inputs)
    motion.save(output)
    results.print(f"Wrote {len(motion.trajectories)} trajectories to {output}.", soft_wrap=True)


def register(app: typer.Typer) -> None:
    app.command()(train)
    app.command()(measure_motion)

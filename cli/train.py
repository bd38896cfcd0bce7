"""`burstport train`."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from burstport.errors import require

from ..train.settings import Optimizer, Precision, Settings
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
    lr: Annotated[float | None, Option(help="Adam's peak learning rate. Muon's is ten times this.")] = None,
    optimizer: Annotated[Optimizer | None, Option(help="Muon leaves biases and gains to Adam.")] = None,
    precision: Annotated[Precision, Option(help="auto is bf16 where the processor has it.")] = "auto",
    compile_: Annotated[bool, Option("--compile", help="Use torch.compile.")] = False,
    seed: Annotated[int, Option(help="For the first weights and the examples.")] = 0,
    weights: Annotated[Path | None, Option(help="Fine-tune from these weights.")] = None,
    validation: Annotated[Path | None, Option(help="Validate on this folder, and hold nothing of --data out.")] = None,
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
        compile=compile_,
        save_seconds=save_seconds,
    )
    require("train", "torch", "accelerate", "tensorboard")
    from burstport.models import MODELS, build_model, load_model

    from ..train.loop import Trainer

    show_log()
    pretrained = weights or (model not in MODELS and Path(model).is_file())
    trainer = Trainer(load_model(model, weights) if pretrained else build_model(model, seed), output, settings)
    outcome = trainer.train(console=progress)
    if not trainer.accelerator.is_main_process:
        return
    if json:
        print_json(asdict(outcome) | {"weights": str(outcome.weights)})
    else:
        results.print(f"Wrote {outcome.weights} after {outcome.steps} steps.", soft_wrap=True)


def register(app: typer.Typer) -> None:
    app.command()(train)

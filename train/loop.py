"""The one training loop, for every network, on a CPU, one GPU or many."""

import logging
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from time import monotonic

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from rich.console import Console
from torch import Tensor
from torch.profiler import record_function

from burstport.errors import BurstportError
from burstport.models import Network, save_weights

from .averaging import WeightAverage
from .checkpoint import RunFolder, fingerprint, read_identity
from .data.digest import data_digest
from .data.engine import DataRequest, Engines, Processes
from .data.sources import open_engines
from .machine import choose_dtype, describe_machine, prepare_machine
from .monitor import Monitor, open_monitor
from .optimizers import Optimizers
from .recipes import choose_recipe
from .settings import Settings
from .stages import choose_objective

log = logging.getLogger(__name__)

# Called with the network and a few batches of its inputs; the run happens inside the context that it returns.
Wrapper = Callable[[Network, list[tuple[Tensor, ...]]], AbstractContextManager[object]]

VALIDATION_BATCHES = 8
VALIDATION_BATCH = 4
CALIBRATION_BATCHES = 8
MAX_BAD_STEPS = 25  # in a row; float16 needs a few to find its loss scale
MAX_GRADIENT = 1.0
QUEUED_STEPS = {"cuda": 20}  # by device type; a CPU has no queue


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0
    seconds: float = 0.0

    def state_dict(self) -> dict[str, float]:
        return asdict(self)

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.step, self.seconds = int(state["step"]), state["seconds"]


@dataclass(frozen=True)
class TrainingResult:
    weights: Path
    steps: int
    seconds: float
    scores: dict[str, float]  # on the validation patches


class Trainer:
    """Trains `network` in place, resuming from `folder` if that holds the same run."""

    def __init__(self, network: Network, folder: Path, settings: Settings, engines: Engines | None = None) -> None:
        self.network, self.settings = network, settings
        self.recipe = choose_recipe(network, settings, read_identity(folder))
        if settings.int8 and not network.trained:
            raise BurstportError("--int8 takes its ranges from trained weights. Give --weights, or a checkpoint.")
        unused = DistributedDataParallelKwargs(find_unused_parameters=True)
        self.accelerator = Accelerator(cpu=not torch.cuda.is_available(), kwargs_handlers=[unused])
        device = self.accelerator.device
        prepare_machine(device)
        dtype = choose_dtype(settings.precision, device)
        if self.accelerator.is_main_process:
            log.info("Training on %s.", describe_machine(device, dtype, self.accelerator.num_processes))
        torch.manual_seed(settings.seed)
        self.objective = choose_objective(network, settings, dtype)
        self.objective.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizers = Optimizers(self.objective, self.recipe)
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        self.start = WeightAverage(network)  # never updated
        self.average, self.position = WeightAverage(network), Position()

        parts = {name: getattr(self, name) for name in ("objective", "optimizers", "scaler", "average", "position")}
        self.run_folder = RunFolder(folder, self._identity(), parts)
        if self.run_folder.resume():
            log.info("Resuming %s at step %d.", folder, self.position.step)
        if len(self.accelerator.gather(torch.tensor([self.position.step], device=device)).unique()) > 1:
            raise BurstportError(f"The nodes see different checkpoints. Put {folder} on a file system that all share.")

        teacher = self.objective.teacher.description if self.objective.teacher else None
        if teacher and self.recipe.patch % teacher.multiple:
            raise BurstportError(f"--patch must be a multiple of {teacher.multiple} for the teacher, {teacher.name}.")
        chosen = {name: getattr(settings, name) for name in ("validation", "mix", "motion", "trajectory_share", "seed")}
        chosen["processes"] = Processes(self.accelerator.process_index, self.accelerator.num_processes)
        request = DataRequest(settings.data, network.description, self.recipe.patch, device, teacher=teacher, **chosen)
        self.engines = engines or open_engines(request)
        rng, size = np.random.default_rng(0), min(VALIDATION_BATCH, self.recipe.batch)
        self.held_out = [self.engines.validation.batch(size, rng, 0) for _ in range(VALIDATION_BATCHES)]
        prepared = self.accelerator.prepare_model(self.objective)
        self.losses = torch.compile(prepared, dynamic=False) if settings.compile else prepared

    def train(self, wrap: Wrapper | None = None, console: Console | None = None) -> TrainingResult:
        """Run to the end of the budget. Afterwards the network holds the averaged weights."""
        if self.settings.int8:
            from ..export.quantization import fake_quantize

            wrap = fake_quantize
        with ExitStack() as stack:
            if self.accelerator.is_main_process:
                stack.enter_context(self.run_folder.claimed())
            self.accelerator.wait_for_everyone()
            self.run_folder.resume()  # another run may have moved the state on before the lock was taken
            if wrap:
                rng = np.random.default_rng(self.settings.seed)
                batches = [self.engines.training.batch(self.recipe.batch, rng, 0) for _ in range(CALIBRATION_BATCHES)]
                with self.start.applied():  # so that a resumed run is calibrated as it first was
                    stack.enter_context(wrap(self.network, [batch.inputs for batch in batches]))
            for weight in self.objective.held_fixed(self.recipe.patch):
                stack.callback(weight.requires_grad_, weight.requires_grad)
                weight.requires_grad_(False)
            monitor = None
            if self.accelerator.is_main_process:
                monitor = stack.enter_context(open_monitor(self.run_folder.folder, self.position.step, console))
            self._run(monitor)
            scores = self._checkpoint(monitor)
        self.average.adopt()
        self.network.eval().trained = True
        self.accelerator.wait_for_everyone()
        return TrainingResult(self.run_folder.weights, self.position.step, self.position.seconds, scores)

    def step(self) -> dict[str, Tensor]:
        """Take one update, and return its loss terms and gradient norm. It never waits for the device.

        A gradient that is not finite changes no weight.
        """
        rng = np.random.default_rng([self.settings.seed, self.accelerator.process_index, self.position.step])
        self.objective.zero_grad()
        with record_function("burstport::data"):
            batch = self.engines.training.batch(self.recipe.batch, rng, self.position.step)
        terms = self.losses(batch)
        loss = torch.stack(list(terms.values())).sum()
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizers)  # type: ignore[arg-type]
        gradient = torch.nn.utils.clip_grad_norm_(self.optimizers.parameters, MAX_GRADIENT)
        # The norm is the same in every process, since gradients are shared.
        with record_function("burstport::update"):
            with self.optimizers.undone_unless(gradient.isfinite()):
                rate = self.optimizers.step(self.position.step, self._progress())
            self.average.update(self.position.step)
        self.scaler.update()
        self.position.step += 1
        terms |= {"loss": loss, "gradient": gradient, "lr": torch.full_like(loss, rate)}
        return {name: value.detach() for name, value in terms.items()}

    def _identity(self) -> dict[str, str]:
        """What decides the result. A change of machine, precision or process count does not stop a resume."""
        settings = self.settings
        identity = {"model": self.network.description.name, "data": settings.data.resolve()}
        identity |= {
            name: getattr(settings, name) for name in ("minutes", "seed", "stage", "mix", "trajectory_share", "int8")
        }
        identity |= {
            f"--{name} digest": data_digest(getattr(settings, name)) for name in ("data", "validation", "motion")
        }
        identity |= asdict(self.recipe) | {"starting weights' digest": fingerprint(self.objective)}
        return {name: str(value) for name, value in identity.items()}

    def _run(self, monitor: Monitor | None) -> None:
        self.objective.train()
        origin, bad_steps = monotonic() - self.position.seconds, 0
        saved: float | None = None
        while self._progress() < 1:
            records = self._take_steps()
            # One clock for all processes, so that they agree on the learning rate and on when to stop.
            clock = torch.tensor(monotonic() - origin, device=self.accelerator.device)
            self.position.seconds = self.accelerator.reduce(clock, "mean").item()
            saved = self.position.seconds if saved is None else saved  # a slow validation must not crowd out the steps
            for step, values in enumerate(records, self.position.step - len(records) + 1):
                bad_steps = 0 if math.isfinite(values["gradient"]) else bad_steps + 1
                if bad_steps:
                    broken = [name for name, value in values.items() if not math.isfinite(value)]
                    log.warning("Step %d is skipped: NaN or infinity in %s.", step, ", ".join(broken))
                elif monitor:
                    monitor.stepped(step, self._progress(), values)
            if bad_steps >= MAX_BAD_STEPS or (bad_steps == self.position.step and self._progress() >= 1):
                raise BurstportError(
                    f"The loss or its gradient was NaN or infinite {bad_steps} times in a row, up to step "
                    f"{self.position.step}. Checkpoints are as they were. Try a lower --lr, or --precision fp32."
                )
            if not bad_steps and self.position.seconds - saved >= self.settings.save_seconds and self._progress() < 1:
                self._checkpoint(monitor)
                saved = None

    def _take_steps(self) -> list[dict[str, float]]:
        """Queue a few steps, and only then wait for their figures."""
        count = QUEUED_STEPS.get(self.accelerator.device.type, 1)
        records = [self.step() for _ in range(count) if self._progress() < 1]
        rows = torch.stack([torch.stack(list(record.values())) for record in records]).tolist()
        return [dict(zip(records[0], row, strict=True)) for row in rows]

    def _progress(self) -> float:
        if self.settings.minutes:
            return min(1.0, self.position.seconds / (60 * self.settings.minutes))
        return self.position.step / self.recipe.steps

    def _checkpoint(self, monitor: Monitor | None) -> dict[str, float]:
        if monitor is None:
            return {}
        self.objective.eval()
        with self.average.applied(), torch.no_grad():
            scores, pictures = self.objective.validate(self.held_out)
            state = {name: value.clone() for name, value in self.network.state_dict().items()}
        self.objective.train()
        if not all(map(math.isfinite, scores.values())):
            raise BurstportError(
                f"The network gives NaN at step {self.position.step}. Checkpoints are as they were. Try a lower --lr."
            )
        self.run_folder.save()  # first, so that a folder with weights can always resume
        save_weights(self.network, self.run_folder.weights, state)
        monitor.validated(self.position.step, self.position.seconds, scores, pictures)
        return scores

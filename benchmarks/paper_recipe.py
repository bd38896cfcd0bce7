"""Train mca-ssm:paper's two stages at a width that one core can afford, and score the result.

python -m benchmarks.paper_recipe PHOTOS VALIDATION RUN    # the same command resumes RUN
"""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

import torch

from burstport.models.mca_ssm import DESCRIPTIONS, MCASSM
from burstport.runtime.runners.pytorch import TorchEngine
from burstport.train.evaluation.scoreboard import Options
from burstport.train.evaluation.suite import evaluate
from burstport.train.loop import Trainer
from burstport.train.settings import Settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("photos", "validation", "run"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--flow-steps", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=3000)
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")

    torch.manual_seed(0)
    network = MCASSM(DESCRIPTIONS["paper"], width=30, aligned_width=16, encoders=1, decoders=1)
    common = Settings(options.photos, options.validation)
    flow = Trainer(network, options.run / "flow", replace(common, stage="flow", steps=options.flow_steps)).train()
    small = replace(common, steps=options.steps, batch=2, patch=16, lr=3e-3, optimizer="soap", mix="benchmark")
    fidelity = Trainer(network, options.run / "fidelity", small).train()

    gains = evaluate(TorchEngine(network), options.validation, Options(quick=True))["gains"]
    print(f"{sum(value.numel() for value in network.parameters()):,} parameters")
    print(f"flow stage, {flow.seconds / 60:.0f} minutes: error {flow.scores['flow error']:.3f} sensor pixels")
    for name, gain in gains.items():
        print(f"after {fidelity.seconds / 60:.0f} more, {name}: {gain['mean']:+.2f} dB, at worst {gain['worst']:+.2f}")


if __name__ == "__main__":
    main()

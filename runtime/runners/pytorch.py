"""A built-in network in eager PyTorch, behind the same interface as a bundle."""

from collections.abc import Callable

import numpy as np
import torch

from burstport.models import Network
from burstport.torch_internals import tree_leaves


class TorchEngine:
    fixed_size = False

    def __init__(self, network: Network, threads: int | None = None) -> None:
        self.network = network.eval()
        self.description = network.description
        if threads:
            torch.set_num_threads(threads)

    def __getitem__(self, entry_point: str) -> Callable[..., list[np.ndarray]]:
        module = self.network.entry_points()[entry_point].module
        device = next(self.network.parameters()).device  # training leaves it on the GPU

        @torch.inference_mode()
        def call(*arrays: np.ndarray) -> list[np.ndarray]:
            outputs = module(*(torch.tensor(array, device=device) for array in arrays))
            return [output.cpu().numpy() for output in tree_leaves(outputs)]

        return call

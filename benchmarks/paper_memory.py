"""Peak memory of `lpenet:paper` on a whole 12 MP cover, in PyTorch, on Linux.

python -m benchmarks.paper_memory
"""

import resource
import time

import torch

from burstport.models import load_model


@torch.inference_mode()
def main() -> None:
    network, frames, cover = load_model("lpenet:paper"), torch.rand(1, 9, 3, 1440, 1920), torch.rand(1, 3, 3024, 4032)
    start = time.perf_counter()
    network(frames, cover)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{peak:.1f} GB at the peak, {time.perf_counter() - start:.0f} s, threads: {torch.get_num_threads()}")


if __name__ == "__main__":
    main()

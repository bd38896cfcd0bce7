"""How fast a bundle runs: the benchmark, and regressions against earlier results."""

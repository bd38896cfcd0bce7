"""How fast a bundle runs: the benchmark, regressions against earlier results, and the timed worker."""

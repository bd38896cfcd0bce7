"""Our own way into the Edge dialect, held to ExecuTorch's."""

from collections import Counter

import numpy as np
import pytest
import torch
from executorch.exir import to_edge
from export_helpers import lowered

from burstport.executorch_internals import unchecked_edge_config
from burstport.export.eager import run
from burstport.export.graph import calls, to_exported_program
from burstport.export.targets.edge import EdgeGraph

FUNCTIONS = {
    "renamed": lambda x: (x.permute(1, 0, 2).reshape(3, -1)[:, 1:].sigmoid() * x[0, :, :1],),
    "numbers and casts": lambda x: ((x.long() + 2) * 3, (x * 2).long() + 2, x.half()),
    "several results": lambda x: (x.topk(2)[1], *(-x).topk(2), x.cos().topk(2)[1]),
    "decomposed": lambda x: (torch.nn.functional.hardswish(x), x.roll(1, 2), x.split(1)[1], x[:1].expand(5, 3, 4)),
    "outputs that are not new": lambda x: (x, y := x.exp(), y),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_gives_the_operators_and_results_of_to_edge(name):
    inputs = (4 * torch.randn(2, 3, 4, generator=torch.Generator().manual_seed(0)),)
    program, _ = lowered(FUNCTIONS[name], inputs, ())
    theirs = to_edge(to_exported_program(program), compile_config=unchecked_edge_config()).exported_program()
    ours = EdgeGraph(program).to_edge(()).exported_program()

    def operators(edge):
        return Counter(str(x.target) for x in calls(edge.graph_module) if "clone" not in str(x.target))

    assert operators(ours) == operators(theirs)
    for actual, expected in zip(run(ours.module(), inputs), run(FUNCTIONS[name], inputs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)

"""Tracing a converter's failure back to the network's own code."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from torch.fx import GraphModule

from burstport.errors import BurstportError, describe_error

from .graph import OperatorRefused, calls, describe_origin, operator_name


@contextmanager
def explained(program: GraphModule, target: str, *, by_node_name: bool = False) -> Iterator[None]:
    """Turn a converter's failure into the module and source line of the operator that it names.

    `by_node_name` is for a converter that is given this very graph, and quotes its nodes.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError | MemoryError | OperatorRefused) or (
            isinstance(error, BurstportError) and not error.__cause__
        ):
            raise
        cause = error
        while isinstance(cause.__cause__, Exception):
            cause = cause.__cause__
        summary = describe_error(cause)
        words = set(re.findall(r"\w+", summary))
        names = {node: node.name if by_node_name else operator_name(node).split(".")[0] for node in calls(program)}
        node = next((node for node, name in names.items() if name in words), None)
        if node is None and by_node_name:
            raise
        if node is None:
            raise BurstportError(
                f"Cannot export for {target}: {summary}. Export the network's parts one by one to find the cause, "
                "or try another target."
            ) from error
        raise OperatorRefused(
            f"Cannot export: {target} cannot take {operator_name(node)} in {describe_origin(node.meta['custom'])}: "
            f"{summary}. Write that step with other operators, move it out of the network, or try another target."
        ) from error

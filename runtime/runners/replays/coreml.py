"""A saved Core ML package, replayed one operator at a time where there is no Core ML.

Each operator computes in fp32, and its result is rounded to the type that the program gives it. That checks the
conversion and the precision, but not Apple's kernels.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from burstport.errors import BurstportError, describe_error

from .. import Replay
from ..coreml import ct
from .coreml_kernels import KERNELS, rounded_to_fp16

mil = ct.converters.mil.mil


class CoreMLReplay(Replay):
    runtime = f"a replay of the saved package, with coremltools {ct.__version__}"
    unchecked = "Core ML did not run, so this says nothing of Apple's compiler and kernels, or the Neural Engine."

    def __init__(self, artifact: Path, threads: int) -> None:
        from coremltools.converters.mil.frontend.milproto.load import load

        try:
            if not (artifact / "Manifest.json").is_file():
                raise FileNotFoundError("it has no Manifest.json")
            data = artifact / "Data/com.apple.CoreML"
            spec = ct.utils.load_spec(str(data / "model.mlmodel"))
            _check_operators(spec, artifact)
            self.function = load(spec, spec.specificationVersion, str(data / "weights")).functions["main"]
        except BurstportError:
            raise
        except Exception as error:  # its errors share no base class
            raise BurstportError(
                f"{artifact} is not a whole Core ML package ({describe_error(error)}). Export it again."
            ) from error
        self.inputs = [self.function.inputs[part.name] for part in spec.description.input]
        by_name = {var.name: var for var in self.function.outputs}
        self.outputs = [by_name[part.name] for part in spec.description.output]
        self.constants: dict[Any, Any] = {}
        self.steps = []
        for op in self.function.operations:
            if op.op_type == "const":
                self.constants[op.outputs[0]] = _widened(op.outputs[0].val)
            elif op.op_type.startswith("constexpr_"):  # compressed weights
                self.constants[op.outputs[0]] = _as_typed(op.materialized_val_inference(), op.outputs[0])
            else:
                self.steps.append(op)

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self.run(dict(zip((var.name for var in self.inputs), inputs, strict=True)))

    def run(self, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        known = self.constants | {var: _as_typed(inputs[var.name], var) for var in self.inputs}
        last_use = {var: op for op in self.steps for var in op.get_flattened_inputs()}
        with np.errstate(all="ignore"):  # an overflow shows in the result
            for op in self.steps:
                given = {
                    name: [known[part] for part in var] if isinstance(var, Sequence) else known[var]
                    for name, var in op.inputs.items()
                }
                results = self._compute(op, given)
                known |= {var: _as_typed(result, var) for var, result in zip(op.outputs, results, strict=True)}
                for var in set(op.get_flattened_inputs()):
                    if last_use[var] is op and var not in self.outputs:
                        del known[var]
        return [np.asarray(known[var], mil.types.nptype_from_builtin(var.dtype)) for var in self.outputs]

    def _compute(self, op: Any, given: dict[str, Any]) -> list[np.ndarray]:
        if op.op_type in KERNELS:
            return [KERNELS[op.op_type](op.outputs[0].shape, **given)]
        # On constant inputs, coremltools works an operator out by its own definition of it.
        with mil.Function({}, opset_version=self.function.opset_version):
            results = getattr(mil.Builder, op.op_type)(**given)
        values = [var.val for var in (results if isinstance(results, Sequence) else [results])]
        if any(value is None for value in values):
            raise BurstportError(f"Core ML's {op.op_type} cannot be replayed here. Verify this bundle on a Mac.")
        return values


def _check_operators(spec: Any, artifact: Path) -> None:
    """Allow only Core ML's own operators, with no control flow. The loader would call any method that a file names."""
    for function in spec.mlProgram.functions.values():
        for op in (op for block in function.block_specializations.values() for op in block.operations):
            if op.type not in mil.ops.registry.SSAOpRegistry.core_ops or op.blocks:
                raise BurstportError(
                    f"{artifact} uses {op.type}, which is not a tensor operator that a bundle may call."
                )


def _widened(value: Any) -> Any:
    return value.astype(np.float32) if getattr(value, "dtype", None) == np.float16 else value


def _as_typed(value: Any, var: Any) -> np.ndarray:
    """`value` rounded to the variable's type. fp16 is then held as fp32, which the next operator computes in."""
    dtype = mil.types.nptype_from_builtin(var.dtype)
    array = rounded_to_fp16(value) if dtype is np.float16 else np.asarray(value).astype(dtype, copy=False)
    return array.reshape(var.shape)

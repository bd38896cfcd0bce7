"""The C++ runner on this computer. Run by `make test-native`."""

import subprocess

import numpy as np
import pytest
import torch

from burstport.android_bench.build import SOURCE
from burstport.runtime import bench, load, verify
from burstport.runtime.devices import Artifact, DeviceEngine, Host, Plan, RunnerFailed, native, run_artifact
from burstport.runtime.pipeline import pipeline_for

UNTIMED = Plan(timed=False, threads=1)


@pytest.fixture
def device(native_runner):
    class Native(Host):
        def command(self, job, request):
            return [native_runner / native.PROGRAM, job]

    return Native()


def write_program(module, inputs, path):
    from executorch.exir import to_edge

    path.write_bytes(to_edge(torch.export.export(module, inputs)).to_executorch().buffer)
    return Artifact("executorch", path)


@pytest.mark.parametrize("model", ["mfsr-gan", "mca-ssm", "lpenet"])
def test_each_network_passes(device, tiny_bundle, model):
    result = verify(tiny_bundle(model), device=device, threads=1)
    assert result.passed, result.problems


def test_a_live_photo_goes_from_one_entry_point_to_the_next(device, tiny_bundle):
    bundle, picture = tiny_bundle("lpenet"), np.random.default_rng(0).random((192, 256, 3), np.float32)
    pipeline, loads = pipeline_for(bundle.manifest.description), []
    with DeviceEngine(bundle, device, threads=1, say=loads.append) as engine:
        made = pipeline.before_and_after(engine, picture)
    np.testing.assert_array_equal(made.pictures[1], pipeline.before_and_after(load(bundle, 1), picture).pictures[1])
    assert loads == ["Loading survey on host", "Loading forward on host"]


def test_it_reports_what_the_python_runner_does(device, tiny_bundle):
    ours, python = (bench(tiny_bundle("mfsr-gan"), device=d, threads=2, iterations=4) for d in (device, Host()))
    assert (ours.runtime, ours.threads) == (python.runtime.partition("+")[0], 2)
    latency = ours.entry_points["forward"]
    assert latency.operators_ms.keys() == python.entry_points["forward"].operators_ms.keys()
    assert len(latency.runs_ms) == 4 and latency.peak_memory_bytes > 0
    assert ours.capture.derived_ms == pytest.approx(ours.capture.tiles * latency.median_ms)


def test_channels_last_and_other_types(device, tmp_path):
    class Layouts(torch.nn.Module):
        def forward(self, picture, counts, scalar):
            return picture * picture, counts + 1, counts > 1, scalar + 1

    inputs = (torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last), torch.arange(4), torch.tensor(1.5))
    artifact = write_program(Layouts(), inputs, tmp_path / "layouts.pte")
    outcome = run_artifact(device, artifact, [[x.numpy() for x in inputs]] * 2, UNTIMED)
    assert outcome.reply.outputs[0][0].strides == [60, 1, 15, 3]
    for outputs in outcome.outputs:
        for actual, expected in zip(outputs, Layouts()(*inputs), strict=True):
            np.testing.assert_array_equal(actual, expected.numpy(), strict=True)


@pytest.mark.parametrize(
    ("spoil", "plan", "cause"),
    [
        (lambda data: data[:200], UNTIMED, "cannot read it"),
        (lambda data: data.replace(b"XnnpackBackend", b"MissingBackend"), UNTIMED, "built without MissingBackend"),
        (lambda data: data, Plan(cores=[0, 1000]), "Choose --cores"),
    ],
)
def test_failures_are_explained(device, small_bundle, spoil, plan, cause):
    bundle = small_bundle("executorch")
    artifact, case = Artifact.of(bundle), bundle.golden("forward", next(iter(bundle.entry("forward").golden)))
    artifact.path.write_bytes(spoil(artifact.path.read_bytes()))
    with pytest.raises(RunnerFailed, match=cause):
        run_artifact(device, artifact, [case.inputs], plan)


def test_inputs_of_another_size_are_refused(device, small_bundle):
    with pytest.raises(RunnerFailed, match="another shape or type"):
        run_artifact(device, Artifact.of(small_bundle("executorch")), [[np.zeros(3, np.float32)] * 2], UNTIMED)


def test_vulkans_events_are_counted_once_and_grouped_by_shader(tmp_path):
    """The names have the form that VulkanBackend.cpp and DispatchNode.cpp give them."""
    dispatch = '{"operator": {"name": "aten.add.Tensor", "args": []}, "kernel_name": "%s", "dispatch_id": %d}'
    rows = {
        "ETVK_EXECUTE": "",
        "ETVK_COMPUTE_GRAPH_EXECUTE": "",
        "ETVK_COPY_INPUTS": "ETVK_COPY_INPUTS",
        dispatch % ("binary_add_texture3d_half", 1): "binary_add_texture3d_half",
        dispatch % ("binary_add_texture3d_half", 2): "binary_add_texture3d_half",
        "Convolution (NHWC, F32) IGEMM #3": "Convolution (NHWC, F32) IGEMM",
    }
    source = """#include <cstdio>
        #include "event_names.h"
        int main(int, char** events) { while (*++events) puts(burstport::delegate_row(*events).c_str()); }"""
    subprocess.run(["g++", "-xc++", "-I", SOURCE, "-o", tmp_path / "rows", "-"], input=source, text=True, check=True)
    assert subprocess.check_output([tmp_path / "rows", *rows], text=True).splitlines() == list(rows.values())

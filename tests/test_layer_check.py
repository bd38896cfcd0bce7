"""`verify --layers` finds a fault planted in one kernel of the real runtimes."""

import html

import pytest
from faulty_kernel import export_with_arctangent, swap_kernel

from burstport.errors import BurstportError
from burstport.export import compare_layers, export, layer_check
from burstport.models import load_model
from burstport.runtime import verify, write_report
from burstport.runtime.devices import Host
from burstport.runtime.results import read_results
from burstport.runtime.runners import TIMED_EVIDENCE, find_runner


class FaultyKernel(Host):
    """A stand-in for a device whose arctangent is wrong: the real runtime, with another kernel in that one's place."""

    def __init__(self, kernel):
        super().__init__(in_process=True)
        self.kernel = kernel

    def send(self, job, request):
        swap_kernel(job / request.artifact, self.kernel)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return export_with_arctangent(tmp_path_factory.mktemp("layers") / "b", "onnx")


@pytest.mark.parametrize(
    ("target", "precision", "kernel"),
    [("onnx", "fp32", "Sinh"), ("executorch", "fp32", "Sinh"), ("executorch", "int8", "Cosh"), ("onnx", "fp16", "Cos")],
)
def test_a_planted_kernel_fault_is_found_and_reported(target, precision, kernel, tmp_path):
    bundle = export_with_arctangent(tmp_path / "b", target, precision)
    blind = verify(bundle, device=FaultyKernel(kernel), save=False)
    assert not blind.passed and blind.diverging_layer is None

    result = verify(bundle, device=FaultyKernel(kernel), layers=compare_layers)
    assert result.diverging_layer == "bend" and "bend (faulty_kernel.py:" in result.problems[-1]
    assert [x.module for x in result.layers] == ["head.0", "head.1", "head.2", "bend", "tail", ""]
    assert [x.module for x in result.layers if x.departs] == ["bend"] and read_results(bundle) == [result]
    page = write_report([bundle], tmp_path / "report.html", measure=False).read_text()
    assert "Error by layer of forward" in page and page.count("the first to depart") == 1


def test_a_long_network_is_surveyed_and_then_narrowed_down(bundle, monkeypatch):
    monkeypatch.setattr(layer_check, "MAX_SURVEYED", 2)
    monkeypatch.setattr(layer_check, "MAX_OUTPUTS_PER_PROBE", 1)
    assert verify(bundle, device=FaultyKernel("Sinh"), layers=compare_layers, save=False).diverging_layer == "bend"


def test_a_kernel_that_does_not_load_is_found(bundle):
    with pytest.raises(BurstportError, match=r"first module that goes wrong is bend .*the runtime fails on it"):
        verify(bundle, device=FaultyKernel("Absent"), layers=compare_layers)


def test_the_command_prints_each_layer_of_a_sound_bundle(bundle, command):
    code, out, _ = command("verify", bundle.folder, "--layers")
    assert code == 0 and "head.2" in out and "DEPARTS" not in out


@pytest.mark.slow
@pytest.mark.parametrize("model", ["mfsr-gan", "mca-ssm", "lpenet"])
def test_no_layer_of_a_built_in_network_departs(model, tmp_path):
    bundle = export(load_model(f"{model}:tiny"), None, tmp_path / "b", "onnx")
    result = verify(bundle, device=Host(in_process=True), layers=compare_layers)
    assert len(result.layers) > 20 and [x for x in result.layers if x.departs or x.problem] == []


@pytest.mark.parametrize("target", ["coreml", "tensorrt", "executorch-vulkan"])
def test_a_replayed_pass_says_what_it_did_not_check(target, command, tmp_path):
    if find_runner(target).evidence in TIMED_EVIDENCE:
        pytest.skip("the real runtime is here")
    bundle = export_with_arctangent(tmp_path / "b", target, "fp16")
    code, out, _ = command("verify", "b")
    [result] = read_results(bundle)
    assert code == 0 and "Evidence: replayed" in out and result.unchecked in out
    page = html.unescape(write_report([bundle], tmp_path / "report.html", measure=False).read_text())
    assert '<td><span class="tag replayed">' in page and result.unchecked in page
    layers = verify(bundle, device=Host(in_process=True), layers=compare_layers).layers
    assert len(layers) == 6 and 0 < max(layer.relative_error for layer in layers) < 0.01  # an fp32 layer is exact

"""An upgrade of ExecuTorch that moves a private name fails here, under that name."""

import importlib
import subprocess
import sys

import pytest

from burstport import executorch_internals as internals
from burstport.runtime.runners import qualcomm

pytest.importorskip("executorch")


@pytest.mark.parametrize("name", internals.LOCATIONS)
def test_the_private_name_is_still_there(name):
    if "qualcomm" in internals.LOCATIONS[name]:
        pytest.importorskip("onnxruntime_qnn")
        qualcomm.load_libraries()  # or ExecuTorch would download an SDK
    assert getattr(internals, name) is not None


@pytest.mark.skipif(sys.platform == "win32", reason="there the compiler is imported")
def test_the_runtime_has_all_its_kernels_without_the_compiler():
    code = (
        "import sys, burstport.runtime.runners.executorch; from burstport import executorch_internals as internals; "
        "print(sorted(internals.get_operator_names())); sys.exit('executorch.exir' in sys.modules)"
    )
    alone = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    importlib.import_module("burstport.export.targets.xnnpack_converter")
    assert alone.stdout.strip() == str(sorted(internals.get_operator_names()))


def test_the_edge_config_still_takes_check_ir_validity():
    assert internals.unchecked_edge_config(["kept"]).preserve_ops == ["kept"]


def test_the_xnnpack_converter_still_looks_up_its_pass_manager_by_name():
    from executorch.backends.xnnpack import xnnpack_preprocess

    assert "XNNPACKPassManager" in xnnpack_preprocess.XnnpackBackend.preprocess.__code__.co_names
    with pytest.raises(ZeroDivisionError), internals.xnnpack_pass_manager(int):
        assert xnnpack_preprocess.XNNPACKPassManager is int
        raise ZeroDivisionError
    assert xnnpack_preprocess.XNNPACKPassManager is internals.XNNPACKPassManager


def test_the_vulkan_patterns_that_are_skipped_are_still_only_rotary_embeddings():
    before = set(internals.vulkan_patterns)
    with internals.without_vulkan_graph_patterns():
        assert before - set(internals.vulkan_patterns) == {"export_llama_rope", "hf_rope"}
    assert set(internals.vulkan_patterns) == before


def test_the_vulkan_converter_still_has_the_passes_and_settings_that_ours_names():
    from executorch.backends.vulkan import vulkan_preprocess as stock

    from burstport.export.targets.vulkan_converter import SETTINGS, TRIGGERS

    used = stock.VulkanBackend.preprocess.__code__.co_names
    assert {"apply_passes", "VkGraphBuilder", *TRIGGERS, *SETTINGS} <= set(used)
    for step in (stock.FuseViewCopyTransform(), stock.TagMemoryMetaPass((1, 1, 1))):
        assert all(hasattr(step, name) for name in SETTINGS[type(step).__name__])


def test_a_name_that_has_moved_is_named(monkeypatch):
    monkeypatch.setitem(internals.LOCATIONS, "gone", "executorch:_gone")
    with pytest.raises(ImportError, match="executorch:_gone"):
        _ = internals.gone


def test_importing_the_module_imports_no_library():
    script = "import sys, burstport.executorch_internals; print(*{'executorch', 'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""

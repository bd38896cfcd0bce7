"""Timing a LiteRT bundle on a phone. adb and benchmark_model are stand-ins; real_adb.py has the real adb."""

import json
import os
from pathlib import Path

import pytest
import stand_ins
from stand_ins import write_benchmark_model, write_tool

from burstport.android_bench import Android
from burstport.errors import BurstportError
from burstport.runtime import bench, verify

pytest.importorskip("ai_edge_litert")
PLATFORM = "android-x86_64"
# This computer's shell and folders play the phone's.
ADB = """
[ "$1" = devices ] && printf 'List of devices attached\\n1A2B device model:Phone_1\\n' && exit
verb=$3; shift 3
case $verb in
    shell) exec sh -c "$1" ;;
    push) mkdir -p "$(dirname "$2")" && exec cp -r "$@" ;;
    pull) exec cp "$@" ;;
esac
"""


@pytest.fixture
def phone(own_tools, tmp_path, monkeypatch):
    write_tool(own_tools / "adb", ADB)
    write_tool(own_tools / "getprop", f"echo '{stand_ins.GETPROP}'")
    write_tool(own_tools / "dumpsys", "true")
    monkeypatch.setenv("PATH", f"{own_tools}:/usr/bin:/bin")
    monkeypatch.setattr(Android, "root", str(tmp_path / "phone"))
    return Android()


@pytest.fixture
def bundle(small_bundle):
    pytest.importorskip("litert_torch")
    return small_bundle("litert")


def test_each_launch_is_one_timed_run(phone, bundle, burstport):
    record, core = write_benchmark_model(PLATFORM), min(os.sched_getaffinity(0))
    status, output, _ = burstport("bench", bundle.folder, "--device", "android", "--cores", core, "--json")
    result = json.loads(output)
    latency = result["entry_points"]["forward"]
    assert (status, result["evidence"], result["quality_db"], latency["clock"]) == (0, "device", None, "tool")
    assert latency["runs_ms"] == [81.25 + n for n in range(10)] and "not checked" in result["warnings"][0]
    assert (latency["load_ms"], latency["first_run_ms"], latency["peak_memory_bytes"]) == (45.32, 120.45, 32.5 * 2**20)
    flags = set(record.read_text().split())
    assert {"--num_threads=1", "--min_secs=0.2"} <= flags and "--use_gpu=true" not in flags
    assert not any(Path(phone.root).iterdir())


def test_the_gpu_gets_the_files_own_precision(phone, bundle):
    left = "echo '7 operations will run on the GPU, and the remaining 2 operations will run on the CPU.'"
    record = write_benchmark_model(PLATFORM, left)
    latency = bench(bundle, device=phone, compute_units="gpu", iterations=2).entry_points["forward"]
    assert latency.compute_plan == {"gpu": 7, "cpu": 2} and len(latency.runs_ms) == 2
    assert {"--use_gpu=true", "--gpu-precision=fp32"} <= set(record.read_text().split())


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        (
            "echo 'ERROR: Failed to compile model.'; echo 'ERROR: Benchmarking failed.'; exit 1",
            "Failed to compile model",
        ),
        ("echo 'WARNING: Unconsumed cmdline flags: --gpu-precision=fp32'", "too old to know --gpu-precision"),
        ("exit 0", "printed no results"),
        ("kill -SEGV $$", "a memory fault"),
    ],
)
def test_a_failure_of_the_tool_is_explained(phone, bundle, before, cause):
    write_benchmark_model(PLATFORM, before)
    with pytest.raises(BurstportError, match=cause):
        bench(bundle, device=phone, iterations=1)
    assert not any(Path(phone.root).iterdir())


def test_a_missing_tool_and_verify_are_refused(phone, bundle):
    with pytest.raises(BurstportError, match="benchmark_model for android-x86_64"):
        bench(bundle, device=phone)
    write_benchmark_model(PLATFORM)
    with pytest.raises(BurstportError, match="can only be timed"):
        verify(bundle, device=phone)

"""verify and bench on this computer: what they save, and comparing with it."""

import errno
import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from burstport.bundle import write_manifest
from burstport.description import Description
from burstport.errors import BurstportError
from burstport.runtime import bench, verify
from burstport.runtime.latency.bench import capture_time, timeline
from burstport.runtime.latency.regression import compare, compare_quality_and_size
from burstport.runtime.results import read_result, read_results, save_result


@pytest.fixture
def bundle(small_bundle):
    return small_bundle("onnx")


@pytest.fixture(scope="module")
def timed(export_small):
    return bench(export_small("onnx"), threads=1, iterations=20, save=False)


def with_runs(result, runs_ms):
    latency = replace(result.entry_points["forward"], runs_ms=list(runs_ms), median_ms=float(np.median(runs_ms)))
    return replace(result, entry_points={"forward": latency})


def test_results_read_back_as_they_were_and_none_replaces_another(bundle, timed):
    saved = [save_result(bundle, timed), save_result(bundle, timed), verify(bundle)]
    for stray in (".DS_Store", "._20270102T000000Z-bench-0.json", "notes.json"):
        (bundle.folder / "results" / stray).write_text("not a result")
    found = read_results(bundle)
    assert len(found) == 3 and all(result in found for result in saved)
    assert found[-1].passed and not bundle.changed_files()


def test_an_earlier_exports_results_are_not_taken_for_this_ones(bundle):
    results = shutil.move(bundle.folder / Path(verify(bundle).saved_as).parent, bundle.folder.parent)
    bundle.artifacts["forward"].write_bytes(b"another network")
    write_manifest(bundle.folder, bundle.manifest)
    shutil.move(results, bundle.folder)
    assert (len(read_results(bundle.folder)), len(read_results(bundle.folder, earlier_exports=True))) == (0, 1)


def test_a_full_disk_loses_neither_this_result_nor_earlier_ones(bundle, timed, monkeypatch):
    earlier = save_result(bundle, timed)

    def write_half(path, text, **_):
        path.write_bytes(text[:100].encode())
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", write_half)
    result = save_result(bundle, timed)
    assert result.saved_as is None and "No space left" in result.warnings[-1]
    assert list((bundle.folder / "results").iterdir()) == [bundle.folder / earlier.saved_as]


@pytest.mark.parametrize(("change", "cause"), [({"format_version": 99}, "newer"), ({"entry_points": 3}, "damaged")])
def test_a_result_that_cannot_be_read(timed, tmp_path, change, cause):
    (tmp_path / "result.json").write_text(json.dumps(asdict(timed) | change))
    with pytest.raises(BurstportError, match=cause):
        read_result(tmp_path / "result.json")


def test_a_damaged_artifact_fails_verify_and_is_not_timed(bundle):
    bundle.artifacts["forward"].write_bytes(b"damaged")
    result = verify(bundle)
    assert (result.passed, result.evidence) == (False, "unverified") and "cannot load" in result.problems[1]
    with pytest.raises(BurstportError, match="has changed"):
        bench(bundle)


def test_a_wrong_output_is_traced_by_verify_and_flagged_by_bench(bundle):
    artifact, weights = bundle.artifacts["forward"], bundle.entry("forward").fingerprints[0]
    data = bytearray(artifact.read_bytes())
    data[data.index(bytes.fromhex(weights.start)) + 23] ^= 0x80  # the sign of one weight
    artifact.write_bytes(data)
    write_manifest(bundle.folder, bundle.manifest)
    assert verify(bundle, save=False).diverging_layer == "conv"
    assert "is wrong here" in bench(bundle, iterations=1).warnings[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--iterations", 0], "from 1 to"),
        (["--sustained", "nan"], "from 1 to"),
        (["--sustained", 5, "--iterations", 5], "not both"),
        (["--compute-units", "cpu"], "is for coreml"),
        (["--cores", 1000], "usable"),
        (["--compare", "missing.json"], "Cannot read"),
        (["--max-drop", 1], "needs an earlier result"),
        (["--iterations", 1_000_000, "--timeout", 1, "--threads", 1], "had not finished after 1 s"),
    ],
)
def test_bench_explains_and_saves_nothing(burstport, bundle, options, cause):
    status, output, errors = burstport("bench", bundle.folder, "--json", *options)
    assert (status, output, cause in errors, read_results(bundle)) == (2, "", True, []), errors


def test_a_sustained_run_shows_its_timeline(burstport, bundle):
    status, output, _ = burstport("bench", bundle.folder, "--sustained", 1, "--threads", 1)
    (result,) = read_results(bundle)
    assert (status, len(result.entry_points["forward"].timeline_ms), "Until" in output) == (0, 10, True)


@pytest.mark.parametrize(("earlier_ms", "expected"), [(1e-9, 1), (1e9, 0)])
def test_bench_exits_1_on_a_regression(burstport, bundle, timed, tmp_path, earlier_ms, expected):
    baseline = tmp_path / "baseline.json"
    baseline.write_text(json.dumps(asdict(with_runs(timed, [earlier_ms] * 10))), encoding="utf-16")  # PowerShell's >
    status, output, _ = burstport("bench", bundle.folder, "--threads", 1, "--compare", baseline, "--json")
    assert (status, json.loads(output)["comparison"]["forward"]["regressed"]) == (expected, bool(expected))


@pytest.mark.parametrize(
    ("now_db", "growth", "expected"), [(49.6, 1.04, []), (49, 1, ["quality_db"]), (60, 1.06, ["artifact_bytes"])]
)
def test_quality_and_size_can_regress(timed, now_db, growth, expected):
    now = replace(timed, quality_db=now_db, artifact_bytes=round(growth * timed.artifact_bytes))
    limits = compare_quality_and_size(replace(timed, quality_db=50), now, 0.5, 0.05)
    assert [name for name, limit in limits.items() if limit.regressed] == expected


def test_bench_exits_1_on_growth_only_if_asked(burstport, bundle, timed, tmp_path):
    assert timed.artifact_bytes == bundle.artifacts["forward"].stat().st_size and timed.quality_db > 80
    baseline = tmp_path / "baseline.json"
    baseline.write_text(json.dumps(asdict(replace(with_runs(timed, [1e9] * 10), artifact_bytes=10))))
    words = ("bench", bundle.folder, "--threads", 1, "--iterations", 5, "--compare", baseline)
    assert (burstport(*words, "--max-drop", 0)[0], burstport(*words, "--max-growth", 5)[0]) == (0, 1)


@given(st.integers(0, 10_000))
def test_a_real_slowdown_is_caught_and_noise_is_not(timed, seed):
    random = np.random.default_rng(seed)

    def regressed(factor, jitter):
        before, after = (with_runs(timed, ms * random.lognormal(0, jitter, 100)) for ms in (10, 10 * factor))
        return compare(before, after)["forward"].regressed

    assert (regressed(1, 0.3), regressed(1.03, 0.01), regressed(0.5, 0.01), regressed(1.15, 0.03)) == (0, 0, 0, 1)


def test_a_disturbance_that_lasts_counts_as_noise(timed):
    change = compare(with_runs(timed, [10] * 100), with_runs(timed, [10] * 40 + [13] * 60))["forward"]
    assert change.slower_by == pytest.approx(0.3) and change.noise > 0.2


def test_only_like_is_compared_with_like(timed):
    for other, cause in (
        (replace(timed, threads=4), "threads was 4"),
        (replace(timed, machine=replace(timed.machine, chip="another")), "chip was another"),
        (with_runs(timed, [1, 1]), "at least 5"),
    ):
        with pytest.raises(BurstportError, match=cause):
            compare(other, timed)


def test_the_timeline_goes_by_time_and_not_by_runs():
    assert timeline([1.0] * 500 + [5.0] * 100) == [1] * 5 + [5] * 5
    assert timeline([3.0]) == [3] * 10


def test_a_capture_counts_its_tiles_and_other_entry_points_once(timed):
    latency = replace(timed.entry_points["forward"], median_ms=2, timeline_ms=[2, 3])
    description = Description("net", "tiny", "raw-burst", 8, 2, 4, tile=500, halo=0, registered=True)
    capture = capture_time(description, {"forward": latency, "survey": latency})
    assert (capture.tiles, capture.derived_ms, capture.derived_sustained_ms) == (4 * 3, 26, 39)

"""The host's steps around a RAW network, each with its parameters and one small worked example."""

import numpy as np

from burstport.burst import colour, gather, motion_fit, selection
from burstport.burst.frame import SAMPLED_CELLS, Frame, pack, unpack
from burstport.burst.simulate import simulate_burst
from burstport.description import Description
from burstport.host_step import HostStep
from burstport.scenes import Scene

_CELLS, _FRAMES = 32, 3
_BLACK, _WHITE = (510.0, 512.0, 513.0, 515.0), 16383.0


def host_steps(description: Description, tiling: HostStep) -> dict[str, HostStep]:
    """The steps in the order that they run, with `tiling` in its place among them."""
    simulated = simulate_burst(Scene(seed=1).draw(4 * _CELLS, 4 * _CELLS), frames=_FRAMES, stops_under=1, shift=4)
    levels = np.rint(np.moveaxis(simulated.frames, 1, -1) * np.subtract(_WHITE, _BLACK) + _BLACK).astype(np.uint16)
    mosaics = np.stack([unpack(cells) for cells in levels])
    frames = [Frame(pack(mosaic), _BLACK, (_WHITE,) * 4) for mosaic in mosaics]
    planes = np.stack([np.moveaxis(frame.linear(frame.cells), -1, 0) for frame in frames])
    burst = selection.register_burst(frames, _FRAMES)
    everywhere, corner = np.arange(_CELLS), np.arange(_CELLS // 2)
    flows = np.stack([view.flow.at(everywhere, everywhere) for view in burst.views])
    noise, gain = np.array([burst.noise.shot, burst.noise.read]), np.array(burst.gain)
    arguments = gather.network_inputs(burst, description, corner, corner)

    return {
        "unpack": HostStep(
            {"planes": ["R", "G of the red row", "G of the blue row", "B"]},
            {"in_mosaics": mosaics, "in_black": np.array(_BLACK), "in_white": np.array(_WHITE), "out_planes": planes},
        ),
        "measure": HostStep(
            {
                "gain_target": gather.GAIN_TARGET,
                "gain_percentile": gather.GAIN_PERCENTILE,
                "most_gain": gather.MAX_GAIN,
                "sampled_cells": SAMPLED_CELLS,
            },
            {"in_base": planes[0], "out_gain": gain, "out_noise": noise},
        ),
        "register": HostStep(
            {
                "quadratic_evidence": motion_fit.QUADRATIC_EVIDENCE,
                "local_evidence": motion_fit.LOCAL_EVIDENCE,
                "other_scene_likeness": selection.OTHER_SCENE_LIKENESS,
                "least_likeness": selection.MIN_LIKENESS,
                "least_sharpness": selection.MIN_SHARPNESS,
                "most_stops_darker": selection.MAX_STOPS_DARKER,
            },
            {"in_planes": planes, "out_flows": flows, "true_flows": simulated.flows},
        ),
        "tile": tiling,
        "gather": HostStep(
            {"frames": description.frames, "registered": description.registered, "clipped": gather.CLIPPED},
            {
                "in_planes": planes,
                "in_flows": flows,
                "in_brightness": np.array([view.brightness for view in burst.views]),
                "in_gain": gain,
                "in_noise": noise,
                "in_rows": corner,
                "in_columns": corner,
                **dict(zip(("out_frames", "out_motion", "out_statistics"), arguments, strict=False)),
            },
        ),
        "finish": _finish(frames[0], simulated.colour, burst.gain),
    }


def _finish(base: Frame, simulated: colour.CameraColour, gain: float) -> HostStep:
    camera = colour.exposed(colour.CameraColour(simulated.white_balance, simulated.to_srgb), base.sample())
    # Cubed, to favour shadows; and past both ends of the range, as a network's output can be.
    output = (np.random.default_rng(0).uniform(-0.2, 1.05, (3, 16, 16)) ** 3 * gain).astype(np.float32)
    linear = output / np.float32(gain)
    parameters = {
        "white_percentile": colour.WHITE_PERCENTILE,
        "most_brightness": colour.MAX_BRIGHTNESS,
        "shoulder": colour.SHOULDER,
        "curve": "BT.709",
    }
    return HostStep(
        parameters,
        {
            "in_output": output,
            "in_gain": np.array(gain),
            "in_base": np.moveaxis(base.sample(), -1, 0),
            "in_white_balance": camera.white_balance,
            "in_to_srgb": camera.to_srgb,
            "in_saturation": np.array(camera.saturation),
            "out_brightness": np.array(camera.brightness),
            "out_peak": np.array(camera.peak),
            "out_linear": colour.to_uint16(np.ascontiguousarray(np.moveaxis(linear, 0, -1))),
            "out_srgb": colour.finish(linear, camera),
        },
    )

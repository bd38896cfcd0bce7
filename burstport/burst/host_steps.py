"""The host's steps around a RAW network, each with its parameters and one small worked example."""

from dataclasses import replace

import numpy as np

from burstport.burst import clipping, colour, defects, gather, motion_fit, noise, selection
from burstport.burst.black_level import BlackLevel, level_black
from burstport.burst.frame import SAMPLED_CELLS, Frame, pack, unpack
from burstport.burst.shading import Shading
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
    variance, gain = np.array([burst.noise.shot, burst.noise.read]), np.array(burst.gain)
    arguments = gather.network_inputs(burst, description, corner, corner)

    return {
        "level_black": _level_black(mosaics[0]),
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
                "noise_profile_ratios": [noise.MIN_PROFILE_RATIO, noise.MAX_PROFILE_RATIO],
            },
            {"in_base": planes[0], "out_gain": gain, "out_noise": variance},
        ),
        "repair": _repair(frames, burst.noise),
        "register": HostStep(
            {
                "quadratic_evidence": motion_fit.QUADRATIC_EVIDENCE,
                "local_evidence": motion_fit.LOCAL_EVIDENCE,
                "other_scene_likeness": selection.OTHER_SCENE_LIKENESS,
                "least_likeness": selection.MIN_LIKENESS,
                "least_sharpness": selection.MIN_SHARPNESS,
                "most_stops_darker": selection.MAX_STOPS_DARKER,
                "black_share": selection.BLACK_SHARE,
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
                "in_noise": variance,
                "in_rows": corner,
                "in_columns": corner,
                **dict(zip(("out_frames", "out_motion", "out_statistics"), arguments, strict=False)),
            },
        ),
        "shade": _shade(burst, description),
        "finish": _finish(frames[0], simulated.colour, burst.gain),
    }


def _level_black(mosaic: np.ndarray) -> HostStep:
    rng = np.random.default_rng(0)
    black = BlackLevel(rng.uniform(505, 520, (4, 2)), *rng.normal(0, 4, (2, len(mosaic))))
    levelled, even, white = level_black(mosaic, black, _WHITE)
    given = {f"in_{name}": value for name, value in vars(black).items()}
    made = {"out_mosaic": levelled, "out_black": even, "out_white": np.array(white)}
    return HostStep({}, {"in_mosaic": mosaic, "in_white": np.array(_WHITE), **given, **made})


def _repair(frames: list[Frame], variance: noise.Noise) -> HostStep:
    """Worked on copies of the frames, with pixels stuck at white."""
    mosaics = np.stack([unpack(frame.cells) for frame in frames])
    mosaics[:, (5, 20, 41, 63), (9, 50, 30, 0)] = _WHITE
    spoilt = [replace(frame, cells=pack(mosaic)) for frame, mosaic in zip(frames, mosaics, strict=True)]
    found = defects.find_defects(spoilt, variance)
    defects.repair(spoilt[0], found)
    parameters = {
        "min_frame_sigmas": defects.MIN_FRAME_SIGMAS,
        "min_mean_sigmas": defects.MIN_MEAN_SIGMAS,
        "min_light": defects.MIN_LIGHT,
        "min_range_share": defects.MIN_RANGE_SHARE,
        "min_contrast": defects.MIN_CONTRAST,
        "max_dead_share": defects.MAX_DEAD_SHARE,
        "max_spread": defects.MAX_SPREAD,
        "min_persistence": defects.MIN_PERSISTENCE,
    }
    vectors = {
        "in_mosaics": mosaics,
        "in_black": np.array(_BLACK),
        "in_white": np.array(_WHITE),
        "in_noise": np.array([variance.shot, variance.read]),
        "out_pixels": found,
        "out_base": unpack(spoilt[0].cells),
    }
    return HostStep(parameters, vectors)


def _shade(burst: gather.RegisteredBurst, description: Description) -> HostStep:
    """The gather step's example again, with shading that differs a little from frame to frame."""
    rng, cells, zoom = np.random.default_rng(0), np.arange(_CELLS // 2), 2 * description.scale
    squares = np.linspace(-1, 1, 5) ** 2
    nodes = 1 + np.add.outer(squares, squares)[..., None] * rng.uniform(0.8, 1.1, (len(burst.views), 1, 1, 4))
    shadings = [Shading(each.astype(np.float32), burst.shape) for each in nodes]
    views = [
        replace(view, frame=replace(view.frame, shading=shading))
        for view, shading in zip(burst.views, shadings, strict=True)
    ]
    frames = gather.network_inputs(replace(burst, views=views), description, cells, cells)[0]
    corner = slice(0, 4 * zoom)
    gains = shadings[0].output_gains(corner, corner, zoom)
    return HostStep({}, {"in_nodes": nodes, "out_frames": frames, "out_gains": gains})


def _finish(base: Frame, simulated: colour.CameraColour, gain: float) -> HostStep:
    camera = colour.exposed(colour.CameraColour(simulated.white_balance, simulated.to_srgb), base.sample())
    # Cubed, to favour shadows; and past both ends of the range, as a network's output can be.
    output = (np.random.default_rng(0).uniform(-0.2, 1.05, (3, 16, 16)) ** 3 * gain).astype(np.float32)
    linear = output / np.float32(gain)
    parameters = {
        "white_percentile": colour.WHITE_PERCENTILE,
        "most_brightness": colour.MAX_BRIGHTNESS,
        "shoulder": colour.SHOULDER,
        "pile_width": clipping.PILE_WIDTH,
        "min_pile": clipping.MIN_PILE,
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

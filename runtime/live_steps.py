"""The host's Live Photo steps, with their parameters and golden vectors, for whoever ports them to an app."""

from typing import Any

import numpy as np

from burstport.description import Description
from burstport.live import choice, colour, moment, registration
from burstport.live.sampling import luma, pixel_grid, resize, size_of, to_unit
from burstport.live.simulation import scene_clip
from burstport.scenes import Scene

Step = tuple[dict[str, Any], dict[str, np.ndarray]]
_SIDE = 128


def host_steps(description: Description) -> dict[str, Step]:
    """Each step in the order that it runs, on a small generated clip. docs/live-photos.md defines them."""
    clip = scene_clip(Scene(seed=1), _SIDE, _SIDE)
    target, cover = clip.frames[len(clip.frames) // 2], clip.cover
    times = np.cumsum([0, 33, 33, 75, 33, 691, 33, 33, 40, 33, 33, 33]) / 1000
    steps: dict[str, Step] = {
        "choose_frames": (
            {"preview_side": choice.PREVIEW_SIDE, "farthest_neighbour_seconds": choice.FARTHEST_NEIGHBOUR},
            {
                "preview": target,
                "sharpness": np.array(choice.sharpness(target)),
                "times": times,
                "neighbours_of_frame_6": np.array(choice.nearest_in_time(times, 6)),
            },
        )
    }
    if not description.registered:
        return steps | {"halve_frames": ({}, {"frame": target, "half": resize(target, (_SIDE // 2, _SIDE // 2))})}

    # Each patch matched to its own place, so that the vectors hold for any weights.
    corners = pixel_grid((registration.MATCH_GRID // registration.MATCH_PATCH,) * 2) * registration.MATCH_PATCH
    own = corners[..., 1] * (registration.MATCH_GRID - registration.MATCH_PATCH + 1) + corners[..., 0]
    matches = np.stack([own.astype(np.int64)] * 3)
    guidance = np.random.default_rng(0).random((1, 2, *own.shape), np.float32)
    prepared = moment.prepare_clip(lambda *_: [guidance, matches[None]], clip.frames, cover)
    seen, plain = moment.register(target, resize(cover, size_of(target)), matches), to_unit(target)
    colour_map = colour.calibrate(plain, seen.picture, seen.inside)
    pair = {"registered_cover": seen.picture, "inside": seen.inside}
    window = (32, 64, 64, 96)  # overhangs the right edge
    neighbour, flow = prepared.neighbours[0]
    cut = prepared.tile(*window)
    return steps | {
        "thumbnail": ({"side": moment.THUMBNAIL}, {"picture": cover, "thumbnail": moment.thumbnail(cover)}),
        "register_cover": (
            {
                "match_grid": registration.MATCH_GRID,
                "match_patch": registration.MATCH_PATCH,
                "level_sides": list(registration.LEVEL_SIDES),
            },
            {"frame": target, "cover": cover, "matches": matches, "flow": seen.flow, **pair},
        ),
        "calibrate_colour": (
            {"fit_side": colour.FIT_SIDE},
            {"frame": plain, **pair, "weights": colour_map.weights, "mapped": colour_map(plain)},
        ),
        "correct_locally": (
            {"field_side": colour.FIELD_SIDE},
            {"mapped": colour_map(plain), **pair, "corrected": prepared.frame},
        ),
        "trust_cover": (
            {"tolerance": colour.TOLERANCE, "contrast_share": colour.CONTRAST_SHARE},
            {"corrected": prepared.frame, **pair, "trust": prepared.trust},
        ),
        "register_neighbour": (
            {"flow_side": registration.NEIGHBOUR_SIDE, "most": moment.NEIGHBOURS},
            {"target": luma(target), "neighbour": luma(clip.frames[len(clip.frames) // 2 - 1]), "flow": flow},
        ),
        "cut_tile": (
            {"window_top_left_height_width": list(window), "guidance_stride": moment.GUIDANCE_STRIDE},
            {
                "corrected": prepared.frame, "cover": cover, "cover_flow": prepared.flow, "trust": prepared.trust,
                "luma": prepared.luma, "neighbour": neighbour, "neighbour_flow": flow, "guidance": guidance[0],
                "tile_frame": cut.frame, "tile_detail": cut.detail, "tile_trust": cut.trust,
                "tile_neighbour": cut.neighbours[0], "tile_guidance": prepared.tile_guidance(*window),
            },
        ),
    }  # fmt: skip

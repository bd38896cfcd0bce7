"""The host's Live Photo steps, with their parameters and golden vectors, for whoever ports them to an app."""

# ruff: noqa: C408 - keywords read better than quoted keys in this table

from typing import Any

import numpy as np

from burstport.host_step import HostStep
from burstport.imaging import blur, luma, pixel_grid, resize, size_of, to_unit
from burstport.live import choice, colour, evidence, limiter, moment, registration, strength
from burstport.live.simulation import scene_clip
from burstport.scenes import Scene

_SIDE = 128


def unregistered_steps() -> dict[str, HostStep]:
    """The steps for a network that does its own matching and colour."""
    frames = scene_clip(Scene(seed=1), _SIDE, _SIDE).frames
    target = frames[len(frames) // 2]
    halving = _step({}, dict(frame=target), dict(half=resize(target, (_SIDE // 2,) * 2)))
    return {"choose_frames": _choose_frames(target), "halve_frames": halving}


def registered_steps(*, gated: bool) -> dict[str, HostStep]:
    """Each step in the order that it runs, on a small generated clip. docs/live-host-steps.md defines them."""
    clip = scene_clip(Scene(seed=1), _SIDE, _SIDE)
    middle = len(clip.frames) // 2
    target, cover = clip.frames[middle], clip.cover

    # Each patch matched to its own place, so that the vectors hold for any weights.
    grid, patch = registration.MATCH_GRID, registration.MATCH_PATCH
    corners = pixel_grid((grid // patch,) * 2).astype(np.int64) * patch
    matches = np.stack([corners[..., 1] * (grid - patch + 1) + corners[..., 0]] * 3)
    guidance = np.random.default_rng(0).random((2, *matches.shape[1:]), np.float32)
    made = moment.prepare_clip(lambda *_: [guidance[None], matches[None]], clip.frames, cover, gated=gated)
    seen, plain = moment.register(target, resize(cover, size_of(target)), matches), to_unit(target)
    colour_map = colour.calibrate(plain, seen.picture, seen.inside)
    pair = dict(registered_cover=seen.picture, inside=seen.inside)
    window = (32, 64, 64, 96)  # top, left, height, width: it overhangs the right edge
    light = colour.same_light(plain, seen.picture, seen.inside, colour_map) if gated else 1.0
    colour_map = colour.ColourMap(colour_map.weights * light)
    mapped = colour_map(plain)
    neighbour, flow, gate = made.neighbours[0]
    sources = dict(frame=made.frame, cover=cover, cover_flow=made.flow, trust=made.trust, luma=made.luma)
    tile = made.tile(*window)
    steps = {
        "choose_frames": _choose_frames(target),
        "thumbnail": _step(dict(side=moment.THUMBNAIL), dict(picture=cover), dict(thumbnail=moment.thumbnail(cover))),
        "register_cover": _step(
            dict(match_grid=grid, match_patch=patch, level_sides=[*registration.LEVEL_SIDES, registration.FINE_SIDE]),
            dict(frame=target, cover=cover, matches=matches),
            dict(flow=seen.flow, **pair),
        ),
        "calibrate_colour": _step(
            dict(fit_side=colour.FIT_SIDE),
            dict(frame=plain, **pair),
            dict(weights=colour_map.weights, mapped=mapped, tone_curve=colour_map.tone_curve(), light=light),
        ),
    }
    mismatch = dict(
        tolerance=colour.TOLERANCE,
        contrast_share=colour.CONTRAST_SHARE if gated else colour.UNGATED_CONTRAST_SHARE,
        berth=colour.MASK_DILATION,
        white=colour.WHITE,
        whiter=colour.WHITER,
    )
    frame, given = made.frame, dict[str, Any]()
    if gated:
        given = dict(evidence=evidence.same_surface(luma(mapped), luma(seen.picture), seen.inside) * light)
        frame = np.clip(mapped + light * colour.match_locally(mapped, seen.picture, seen.inside, **given), 0, 1)
        steps["find_evidence"] = _step(dict(cell=evidence.CELL), dict(mapped=mapped, light=light, **pair), given)
    steps["correct_locally"] = _step(
        dict(field_side=colour.FIELD_SIDE), dict(mapped=mapped, light=light, **pair, **given), dict(frame=frame)
    )
    steps["trust_cover"] = _step(mismatch, dict(frame=frame, **pair, **given), dict(trust=made.trust))
    if gated:
        steps["keep_smooth"] = _step(
            dict(cell=colour.SMOOTH_CELL, stiffness=colour.SMOOTH_STIFFNESS),
            dict(frame=frame, plain=plain, trust=made.trust),
            dict(frame=(frame := colour.keep_smooth(frame, plain, made.trust))),
        )
        steps["limit_frame"] = _step(
            dict(
                cell=limiter.CELL,
                window=limiter.WINDOW,
                bands=list(map(list, limiter.BANDS)),
                gain=limiter.FRAME_GAIN,
                passes=limiter.FRAME_PASSES,
            ),
            dict(frame=frame, plain=plain, registered_cover=seen.picture, size=made.size),
            dict(limits=made.limits, frame=made.frame),
        )
        steps["find_shading"] = _step(
            dict(sigmas=list(evidence.SHADING_SIGMAS), share=evidence.SHADING_SHARE),
            dict(frame=made.frame, registered_cover=seen.picture, trust=made.trust),
            dict(shading=made.shading),
        )
    steps["register_neighbour"] = _step(
        dict(flow_side=registration.NEIGHBOUR_SIDE if gated else moment.UNGATED_NEIGHBOUR_SIDE, most=moment.NEIGHBOURS),
        dict(target=luma(target), neighbour=luma(clip.frames[middle - 1])),
        dict(flow=flow),
    )
    if gated:
        planes, curve = [luma(clip.frames[middle + step]) for step in (-1, 1, -2)], colour_map.tone_curve()
        steps["gate_neighbours"] = _step(
            dict(cell=evidence.CELL),
            dict(target=luma(target), neighbours=planes, tone_curve=curve),
            dict(gates=[each.gate for each in moment.register_neighbours(luma(target), planes, curve)]),
        )
    sources |= dict(shading=made.shading, neighbour_gate=gate)
    steps["cut_tile"] = _step(
        dict(guidance_stride=moment.GUIDANCE_STRIDE),
        dict(window=window, **sources, neighbour=neighbour, neighbour_flow=flow, guidance=guidance),
        dict(tile._asdict(), neighbours=tile.neighbours[:1], guidance=made.tile_guidance(*window)),
    )
    if gated:
        change, trust = tile.detail + np.roll(tile.detail, 3, axis=1), resize(tile.trust[0], window[2:])
        steps["measure_strength"] = _step(
            dict(
                side=strength.SIDE,
                regions=strength.REGIONS,
                min_trust=strength.MIN_TRUST,
                unmeasured=strength.UNMEASURED,
            ),
            dict(change=change, detail=tile.detail, trust=trust),
            dict(strength=strength.measure_strength([(change, tile.detail, trust)])),
        )
        steps["limit_change"] = _limit_change()
    return steps


def _limit_change() -> HostStep:
    """On a faintly textured tile, with a change that is too strong for its right side."""
    rng, side = np.random.default_rng(0), _SIDE // 2
    texture, change = (blur(rng.normal(0, 0.02, (side, side)).astype(np.float32), 2) for _ in range(2))
    frame, change = np.stack([0.5 + texture] * 3), np.stack([change] * 3)
    limits = np.full((side // limiter.CELL,) * 2 + (len(limiter.BANDS),), limiter.UNLIMITED, np.float32)
    limits[:, -1] = 0.5
    return _step(
        dict(gain=limiter.PHOTO_GAIN, shading_sigma=limiter.SHADING_SIGMA),
        dict(frame=frame, change=change, limits=limits),
        dict(change=limiter.limit_change(frame, change, limits)),
    )


def _choose_frames(preview: np.ndarray) -> HostStep:
    cover = np.roll(luma(preview), 5, axis=1)
    times = np.cumsum([0, 33, 33, 75, 33, 691, 33, 33, 40, 33, 33, 33]) / 1000
    return _step(
        dict(
            preview_side=choice.PREVIEW_SIDE,
            farthest_neighbour_seconds=choice.MAX_NEIGHBOUR_SECONDS,
            served_side=choice.SERVED_SIDE,
            min_served=choice.MIN_SERVED,
        ),
        dict(preview=preview, cover=cover, times=times, target=6),
        dict(
            sharpness=choice.sharpness(preview),
            neighbours=choice.nearest_in_time(times, 6),
            served=choice.served(luma(preview), cover),
        ),
    )


def _step(parameters: dict[str, Any], inputs: dict[str, Any], outputs: dict[str, Any]) -> HostStep:
    sides = {"in": inputs, "out": outputs}
    vectors = {f"{side}_{name}": np.asarray(value) for side in sides for name, value in sides[side].items()}
    return HostStep(parameters, vectors)

"""A Live Photo made from one ordinary photo: a shaky, degraded clip, and a cover from another viewpoint and moment."""

import string
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from burstport.imaging import Size, blur, grid, luma, pixel_grid, size_of, to_bytes, to_unit
from burstport.live.hardships import Hardships, relit, skin_tone, smeared, smooth_noise, smooth_surface, with_wall
from burstport.scenes import Scene

FRAMES = 9
Codec = Literal["h264", "hevc"]


@dataclass(frozen=True)
class Clip:
    frames: np.ndarray  # (FRAMES, h, w, 3) uint8; the middle one is the target
    cover: np.ndarray  # (H, W, 3) uint8
    truth: np.ndarray  # (H, W, 3) float32: the target's view and moment, as the photo pipeline would have taken it
    known: np.ndarray | None = None  # (H, W) bool, where a real pair's truth does not reach every pixel


def scene_clip(scene: Scene, height: int, width: int) -> Clip:
    """A clip of a generated scene. It is not compressed, so it needs no codec."""
    picture = scene.draw(height, width) * np.float32(2 ** (-scene.stops_under / 2.2))
    return simulate_clip(picture, scene.seed, codec=None, things=0 if scene.kind == "gradient" else 2)


def simulate_clip(
    photo: np.ndarray,
    seed: int | np.random.Generator,
    codec: Codec | None = "h264",
    scale: float | None = None,
    things: int | None = None,
    hardships: Hardships = Hardships(),  # noqa: B008 - frozen
) -> Clip:
    """Simulate from float32 sRGB. `scale` (cover pixels per video pixel) and the moving `things` default to random."""
    rng = np.random.default_rng(seed)
    size = size_of(photo)
    scale = scale or rng.uniform(2.0, 3.2)
    video = (max(16, 2 * round(size[0] / scale / 2)), max(16, 2 * round(size[1] / scale / 2)))
    photo = with_wall(photo, hardships.wall, rng) if hardships.wall else photo
    world = _World(photo, int(rng.integers(1, 4)) if things is None else things, hardships, rng)

    rows, columns = ((np.arange(side) + 0.5) * whole / side - 0.5 for side, whole in zip(video, size, strict=True))
    layers = world.layers(softness=scale * float(np.hypot(rng.uniform(0.25, 0.5), hardships.defocus)))
    drift, look = rng.normal(0, 0.6, 8), _VideoLook(video, hardships, rng)
    frames, pixels = [], grid(rows, columns)
    for time in range(-(FRAMES // 2), FRAMES // 2 + 1):
        view = _view(
            size, (time * drift + rng.normal(0, 0.5, 8)) * (time != 0), 1.5 * hardships.pace, 0.3 * hardships.pace
        )
        seen = (cv2.perspectiveTransform(pixels, view) + 0.5) * np.float32(video[0] / size[0]) - 0.5
        frames.append(look(world.render(layers, pixels, view, time * hardships.pace), seen, time == 0, rng))
    clip = np.stack(frames)
    if codec is not None:
        from burstport.media.video_codec import compress

        clip = compress(
            clip, codec, quality=int(rng.integers(17, 29)) + hardships.starving, full_range=rng.random() < 0.7
        )

    layers, pixels = world.layers(softness=0), pixel_grid(size)
    gap = rng.choice([-1, 1]) * rng.uniform(4, 36)
    view = _view(size, rng.normal(0, 1, 8), shift=min(size) * 0.002 * abs(gap), bend=min(size) * 0.0006 * abs(gap))
    if hardships.pan:
        view[:2, 2] += hardships.pan * np.array(size[::-1]) * rng.permutation([rng.choice([-1, 1]), rng.normal(0, 0.2)])
    cover = relit(world.render(layers, pixels, view, gap), hardships, rng)
    if hardships.cover_smear:
        cover = smeared(cover, hardships.cover_smear, rng.uniform(0, np.pi))
    cover = to_bytes(cover + rng.standard_normal((*size, 1), np.float32) * rng.uniform(0, 0.006))
    if rng.random() < 0.35:
        _stamp(cover, rng)
    return Clip(clip, cover, np.clip(world.render(layers, pixels, np.eye(3), 0), 0, 1))


class _World:
    """A background with parallax and a restless patch (leaves, water), behind things that move and change shape."""

    def __init__(self, photo: np.ndarray, things: int, hardships: Hardships, rng: np.random.Generator) -> None:
        self.size = size = size_of(photo)
        restless = np.clip(smooth_noise(size, 160, 1, rng) - 0.6, 0, 1) * (things > 0)
        parallax = smooth_noise(size, 200, 1, rng) * rng.normal(0, 0.04 * hardships.parallax, 2).astype(np.float32)
        self.pictures = [photo]
        self.velocities = [
            parallax + restless * smooth_noise(size, 10, 2, rng) * rng.uniform(0, 0.3)
        ]  # pixels per frame
        for _ in range(things):
            centre, radius = rng.uniform(0.1, 0.9, 2) * size[::-1], min(size) * rng.uniform(0.08, 0.28)
            distance = cv2.magnitude(*cv2.split(pixel_grid(size) - centre.astype(np.float32)))[..., None]
            outline = radius * (1 + 0.2 * smooth_noise(size, radius * 0.7, 1, rng))
            texture = np.roll(photo[::-1, ::-1], rng.integers(0, size), axis=(0, 1))
            if hardships.skin and rng.random() < hardships.skin:
                texture = smooth_surface(size, skin_tone(rng), rng)
            self.pictures.append(np.dstack([texture, np.clip(outline - distance, 0, 1)]).astype(np.float32))
            pace = rng.normal(0, rng.choice([0.3, 1.5, 3.0]) * min(1, min(size) / 512), 2).astype(np.float32)
            self.velocities.append(pace + smooth_noise(size, 48, 2, rng) * rng.uniform(0, 0.4))
        if hardships.lens or hardships.bokeh:
            depths = hardships.bokeh * rng.random(len(self.pictures)) * (rng.random(len(self.pictures)) < 0.5)
            sigmas = np.hypot(max(hardships.lens, 0.1), depths)
            self.pictures = [blur(picture, sigma) for picture, sigma in zip(self.pictures, sigmas, strict=True)]

    def layers(self, softness: float) -> list[np.ndarray]:
        return [blur(picture, softness) if softness else picture for picture in self.pictures]

    def render(self, layers: list[np.ndarray], pixels: np.ndarray, view: np.ndarray, time: float) -> np.ndarray:
        positions = cv2.perspectiveTransform(pixels, view)
        picture = None
        for layer, velocity in zip(layers, self.velocities, strict=True):
            moved = positions - np.float32(time) * _mirrored(velocity, positions, cv2.INTER_LINEAR)
            seen = _mirrored(layer, moved, cv2.INTER_CUBIC)
            picture = seen if picture is None else picture + np.clip(seen[..., 3:], 0, 1) * (seen[..., :3] - picture)
        assert picture is not None
        return picture


class _VideoLook:
    """What a phone's video pipeline does differently: noise, sharpening, tone, colour, and no local tone mapping."""

    def __init__(self, size: Size, hardships: Hardships, rng: np.random.Generator) -> None:
        self.hardships, self.heading = hardships, rng.uniform(0, np.pi) if hardships.smear else 0
        grey = np.tile([0.299, 0.587, 0.114], (3, 1))
        self.mixing = grey + rng.uniform(0.75, 1.15) * (np.eye(3) - grey) + rng.normal(0, 0.015, (3, 3))
        self.gain = np.exp(rng.normal(0, 0.07) + rng.normal(0, 0.03) * smooth_noise(size, max(size) / 2.5, 1, rng))
        self.gamma, self.contrast = np.exp(rng.normal(0, 0.12)), rng.uniform(-0.15, 0.35)
        self.clarity, self.sharpening = rng.normal(0, 0.12), rng.uniform(0, 0.7) * (rng.random() < 0.6)
        self.noise, self.shake = np.exp(rng.uniform(np.log(0.003), np.log(0.03))), rng.choice([0, 0.5, 1.0])
        self.reach, self.denoising = rng.uniform(2, 8), rng.uniform(0.01, 0.05) * (rng.random() < 0.35)
        self.carried = self._noise(size, rng) if hardships.persistence else None

    def __call__(self, picture: np.ndarray, seen: np.ndarray, is_target: bool, rng: np.random.Generator) -> np.ndarray:
        """`seen` is where each pixel of the background lies in the target."""
        steadiness = self.hardships.steadiness if is_target else 1
        if self.shake:
            across, down = 0.1 + np.abs(rng.normal(0, self.shake * 0.6 * steadiness, 2))
            picture = cv2.GaussianBlur(picture, (0, 0), across, sigmaY=down)
        if self.hardships.smear:
            length = self.hardships.smear * steadiness * rng.lognormal(0, 0.6)
            picture = smeared(picture, length, rng.normal(self.heading, 0.6))
        if self.hardships.flicker:
            picture = picture * np.float32(rng.lognormal(0, self.hardships.flicker))
        noise, share = self._noise(size_of(picture), rng), float(self.hardships.persistence)
        if self.carried is not None:
            carried = _mirrored(self.carried, seen, cv2.INTER_CUBIC).reshape(noise.shape)
            noise = share**0.5 * carried + (1 - share) ** 0.5 * noise
        picture = picture + noise * np.float32(self.noise)
        if self.denoising:
            picture = cv2.bilateralFilter(picture, 5, 3 * self.denoising, 1.5)
        plane = luma(picture)
        crispness = self.sharpening * (plane - blur(plane, 1.0)) + self.clarity * (plane - blur(plane, self.reach))
        picture = cv2.transform(picture + crispness[..., None].astype(np.float32), self.mixing)
        picture = np.clip(picture * self.gain.astype(np.float32), 0, 1) ** np.float32(self.gamma)
        return to_bytes(picture + np.float32(self.contrast) * (picture * picture * (3 - 2 * picture) - picture))

    def _noise(self, size: Size, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal((*size, 1), np.float32)
        if not self.hardships.clumping:
            return noise
        return blur(noise, self.hardships.clumping)[..., None] + 0.2 * smooth_noise(size, 5, 3, rng)


def _view(size: Size, draws: np.ndarray, shift: float, bend: float) -> np.ndarray:
    """A homography from eight unit draws: a shift, a turn, a zoom and a tilt. `bend` is in pixels at the corners."""
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]], float)
    turn = np.array([[draws[2], -draws[3]], [draws[3], draws[2]]])
    tilt = 0.3 * corners.prod(axis=1, keepdims=True) * draws[4:6] + 0.2 * corners * draws[6:]
    start = (corners + 1) / 2 * size[::-1]
    end = start + shift * draws[:2] + bend * (corners @ turn + tilt)
    return cv2.getPerspectiveTransform(start.astype(np.float32), end.astype(np.float32))


def _stamp(cover: np.ndarray, rng: np.random.Generator) -> None:
    """Draw random text on the cover, as a phone's watermark does. Mutates `cover`."""
    stamped = cover.copy()
    for _ in range(rng.integers(1, 4)):
        text = "".join(rng.choice(list(string.ascii_letters + string.digits + "  "), rng.integers(6, 16)))
        at, scale = rng.uniform(0, [0.7, 1]) * size_of(cover)[::-1], rng.uniform(0.4, 2.0)
        writing = np.zeros(size_of(cover), np.uint8)
        cv2.putText(writing, text, at.astype(int).tolist(), 0, scale, [255], max(1, round(2 * scale)), cv2.LINE_AA)
        if rng.random() < 0.5:
            stamped[cv2.dilate(writing, np.ones((3, 3), np.uint8)) > 127] = rng.integers(0, 160)  # an outline
        stamped[writing > 127] = rng.choice([255, 255, 230, 20])
    opacity = rng.uniform(0.25, 1)
    cover[:] = to_bytes(opacity * to_unit(stamped) + (1 - opacity) * to_unit(cover))


def _mirrored(image: np.ndarray, positions: np.ndarray, interpolation: int) -> np.ndarray:
    return cv2.remap(image, positions, None, interpolation, borderMode=cv2.BORDER_REFLECT)

"""A seeded hand-held RAW burst made from an sRGB picture, as SyntheticBurst makes them but with centred pixels."""

from dataclasses import dataclass

import cv2
import numpy as np

from burstport.burst.colour import CameraColour, camera_to_srgb
from burstport.burst.flow import Flow
from burstport.burst.frame import Frame
from burstport.burst.gather import RegisteredBurst, View, exposure_gain, network_inputs
from burstport.burst.noise import Noise
from burstport.description import Description
from burstport.scenes import Scene

# The four cameras of Brooks et al., "Unprocessing Images for Learned Raw Denoising".
XYZ_TO_CAMERAS = np.array(
    [
        [[1.0234, -0.2969, -0.2266], [-0.5625, 1.6328, -0.0469], [-0.0703, 0.2188, 0.6406]],
        [[0.4913, -0.0541, -0.0202], [-0.6130, 1.3513, 0.2906], [-0.1564, 0.2151, 0.7183]],
        [[0.8380, -0.2630, -0.0639], [-0.2887, 1.0725, 0.2496], [-0.0627, 0.1427, 0.5438]],
        [[0.6596, -0.2079, -0.0562], [-0.4782, 1.3016, 0.1933], [-0.0970, 0.1581, 0.5181]],
    ]
)


@dataclass(frozen=True)
class SimulatedBurst:
    frames: np.ndarray  # (F, 4, H, W) float32
    flows: np.ndarray  # (F, 2, H, W) float32: the camera's true motion, in cells
    truth: np.ndarray  # (3, 2·scale·H, 2·scale·W) float32 linear camera RGB
    colour: CameraColour
    noise: Noise
    moving: np.ndarray  # (2·scale·H, 2·scale·W) bool: where the moving object is in any frame

    def registered(self) -> RegisteredBurst:
        """The burst with its true motion and noise."""
        views = [
            View(Frame.from_planes(planes), Flow(flow)) for planes, flow in zip(self.frames, self.flows, strict=True)
        ]
        return RegisteredBurst(views, self.noise, exposure_gain(views[0].frame))


def simulate_burst(
    picture: np.ndarray,
    *,
    frames: int = 8,
    scale: int = 2,
    seed: int = 0,
    shot: float = 2e-3,
    read: float | None = None,
    stops_under: float = 0.0,
    shift: float = 6.0,
    degrees: float = 1.0,
    moving_object: bool = False,
    margin: int = 0,
) -> SimulatedBurst:
    """A burst of `picture`, (height, width, 3) sRGB as uint8 or in [0, 1], less `margin` pixels on each side.

    Frames move by up to `shift` sensor pixels and `degrees`; past the picture's edge they see it mirrored.
    `read` defaults to SyntheticBurst's usual value for `shot`. Noise is added after underexposing, and is not
    clipped at black. A seed gives the same colours and base frame whatever the motion and frame count.
    """
    colour_rng, motion_rng, noise_rng, object_rng = np.random.default_rng(seed).spawn(4)
    scene, colour = _unprocess(picture, colour_rng, stops_under)
    noise = Noise(shot, float(np.exp(1.2) * shot**2.18) if read is None else read)
    height, width = ((side - 2 * margin) // (2 * scale) for side in scene.shape[:2])
    kept = np.s_[margin : margin + 2 * scale * height, margin : margin + 2 * scale * width]
    cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)))
    thing = _MovingObject(scene, object_rng, scale) if moving_object else None

    planes, flows, truth = [], [], scene
    for index in range(frames):
        x, y, angle = motion_rng.uniform(-1, 1, 3) * (shift, shift, degrees) * (index > 0)
        to_frame = cv2.getRotationMatrix2D((width - 0.5, height - 0.5), angle, 1) + np.array([[0, 0, x], [0, 0, y]])
        moment = thing.drawn_on(scene, index) if thing else scene
        truth = truth if index else moment
        clean = _expose(moment, to_frame, scale, margin, (height, width))
        noisy = clean + np.sqrt(noise.variance(clean)) * noise_rng.standard_normal(clean.shape, np.float32)
        planes.append(np.minimum(noisy, 1))
        flows.append(np.tensordot(to_frame[:, :2] - np.eye(2), cells + 0.25, 1) + to_frame[:, 2, None, None] / 2)
    moving = thing.visited if thing else np.zeros(scene.shape[:2], bool)
    truth = np.ascontiguousarray(truth[kept].transpose(2, 0, 1))
    return SimulatedBurst(np.array(planes, np.float32), np.array(flows, np.float32), truth, colour, noise, moving[kept])


def example_tile(scene: Scene, description: Description) -> tuple[np.ndarray, ...]:
    """A RAW network's arguments for one tile of `scene`, made by the host's own steps from the true motion."""
    side = 2 * description.tile
    # Drawing at a ×4 network's output size would take four times as long and feed it nothing new.
    burst = simulate_burst(
        scene.draw(2 * side, 2 * side), frames=description.frames, seed=scene.seed, stops_under=scene.stops_under
    )
    return network_inputs(burst.registered(), description, np.arange(description.tile), np.arange(description.tile))


def _unprocess(picture: np.ndarray, rng: np.random.Generator, stops_under: float) -> tuple[np.ndarray, CameraColour]:
    """Undo a tone curve, gamma, a colour matrix and white balance."""
    encoded = picture.astype(np.float32) / (255 if picture.dtype == np.uint8 else 1)
    light = np.maximum(0.5 - np.sin(np.arcsin(1 - 2 * np.clip(encoded, 0, 1)) / 3), 1e-8) ** 2.2
    to_srgb = camera_to_srgb(np.average(XYZ_TO_CAMERAS, axis=0, weights=rng.uniform(size=4)))
    exposure, balance = rng.normal(0.8, 0.1), np.array([rng.uniform(1.9, 2.4), 1, rng.uniform(1.5, 1.9)])
    camera = cv2.transform(light, np.linalg.inv(to_srgb))
    gains = (exposure / balance).astype(np.float32)
    # Near white the gains fade to 1, so that the sensor has highlights that clip.
    near_white = np.maximum(cv2.transform(camera, np.full((1, 3), 1 / 3))[..., None] - 0.9, 0) ** 2 * 100
    camera = np.clip(camera * (gains + near_white * np.maximum(1 - gains, 0)), 0, 1) * 2.0**-stops_under
    brightness = 2.0**stops_under / exposure
    return camera, CameraColour(balance, to_srgb, brightness, smoothstep=True, saturation=1 / brightness)


def _expose(scene: np.ndarray, to_frame: np.ndarray, scale: int, margin: int, shape: tuple[int, int]) -> np.ndarray:
    """(4, H, W): move the scene, reduce it without anti-aliasing, and keep one colour of each pixel."""
    height, width = shape
    to_scene, centre = cv2.invertAffineTransform(to_frame), np.full(2, (scale - 1) / 2)
    to_scene[:, 2] = scale * to_scene[:, 2] + centre - to_scene[:, :2] @ centre + margin
    size, flags = (2 * scale * width, 2 * scale * height), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    moved = cv2.warpAffine(scene, to_scene, size, flags=flags, borderMode=cv2.BORDER_REFLECT)
    rgb = cv2.resize(moved, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
    return np.stack([rgb[0::2, 0::2, 0], rgb[0::2, 1::2, 1], rgb[1::2, 0::2, 1], rgb[1::2, 1::2, 2]])


class _MovingObject:
    """A disc, patterned with the scene upside down, that crosses the middle of the picture."""

    def __init__(self, scene: np.ndarray, rng: np.random.Generator, scale: int) -> None:
        size, heading = np.array(scene.shape[1::-1]), rng.uniform(0, 2 * np.pi)
        self.start, self.radius = size * rng.uniform(0.35, 0.65, 2), int(size.min() / 8)
        self.velocity = rng.uniform(2, 5) * scale * np.array([np.cos(heading), np.sin(heading)])
        self.pattern = 0.7 * scene[::-1, ::-1] + 0.3 * scene.max() * rng.uniform(0, 1, 3).astype(np.float32)
        self.visited = np.zeros(scene.shape[:2], bool)

    def drawn_on(self, scene: np.ndarray, index: int) -> np.ndarray:
        x, y = np.rint(index * self.velocity).astype(int)
        centre = (int(self.start[0]) + x, int(self.start[1]) + y)
        disc = cv2.circle(np.zeros(scene.shape[:2], np.uint8), centre, self.radius, 255, -1, cv2.LINE_AA)
        self.visited |= disc > 0
        return scene + (disc[..., None] / np.float32(255)) * (np.roll(self.pattern, (y, x), (0, 1)) - scene)

"""A seeded hand-held RAW burst made from an sRGB picture, as SyntheticBurst makes them but with centred pixels."""

from dataclasses import dataclass

import cv2
import numpy as np

from burstport.burst import camera
from burstport.burst.colour import CameraColour
from burstport.burst.flow import Flow
from burstport.burst.frame import Frame
from burstport.burst.gather import RegisteredBurst, View, exposure_gain, network_inputs
from burstport.burst.noise import Noise
from burstport.description import Description
from burstport.scenes import Scene

LAMPS = 16
LAMP_STOPS = 5  # over the brightest of their surroundings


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
    whole_area: bool = False,
    defocus: float = 0.0,
    lamps: bool = False,
) -> SimulatedBurst:
    """A burst of `picture`, (height, width, 3) sRGB as uint8 or in [0, 1], less `margin` pixels on each side.

    Frames move by up to `shift` sensor pixels and `degrees`; past the picture's edge they see it mirrored.
    `read` defaults to SyntheticBurst's usual value for `shot`. Noise is added after underexposing, and is not
    clipped at black. A seed gives the same colours and base frame whatever the motion and frame count.
    SyntheticBurst's pixels collect light from 2×2 of the picture's; with `whole_area`, from all that they cover.
    `defocus` is a Gaussian's deviation in sensor pixels. It and the `lamps` are in the truth too.
    """
    colour_rng, motion_rng, noise_rng, object_rng = np.random.default_rng(seed).spawn(4)
    scene, colour = _unprocess(picture, colour_rng, stops_under)
    if lamps:
        _light_lamps(scene, 2.0 ** (LAMP_STOPS - stops_under) / colour.white_balance, scale, object_rng)
    if defocus:
        scene = cv2.GaussianBlur(scene, (0, 0), defocus * scale)
    noise = Noise(shot, float(camera.usual_read_noise(shot)) if read is None else read)
    height, width = ((side - 2 * margin) // (2 * scale) for side in scene.shape[:2])
    kept = np.s_[margin : margin + 2 * scale * height, margin : margin + 2 * scale * width]
    centres = (np.arange(width) - (width - 1) / 2) + 1j * (np.arange(height)[:, None] - (height - 1) / 2)
    middle = complex(margin + scale * width - 0.5, margin + scale * height - 0.5)
    thing = _MovingObject(scene, object_rng, scale) if moving_object else None
    aperture = scale if whole_area else min(scale, 2)

    planes, flows, truth = [], [], scene
    for index in range(frames):
        x, y, angle = motion_rng.uniform(-1, 1, 3) * (shift, shift, degrees) * (index > 0)
        turn, moved = np.full((1, 1, 1, 1), np.exp(-1j * np.radians(angle))), np.full((1, 1, 1, 1), complex(x, y) / 2)
        if thing or not index:
            moment = thing.drawn_on(scene, index) if thing else scene
            truth = truth if index else moment
            collected = _collect(moment, aperture)
        positions = camera.sample_positions(centres, turn, moved)[0, :, 0]
        clean = _read(collected, 2 * scale * positions + middle + (0.5 + 0.5j) * (aperture > 1))
        normal = noise_rng.standard_normal(clean.shape, np.float32)
        planes.append(np.minimum(camera.add_noise(clean, noise.shot, noise.read, normal), 1))
        flow = camera.rigid_flow(centres, turn, moved)[0, 0]
        flows.append([flow.real, flow.imag])
    moving = thing.visited if thing else np.zeros(scene.shape[:2], bool)
    truth = np.minimum(truth[kept].transpose(2, 0, 1), 1, order="C")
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
    drawn = camera.Cameras.draw(rng, 1)
    scene = drawn.see(camera.to_linear(encoded).transpose(2, 0, 1)[None], np.array([2.0**-stops_under]))[0]
    (gains,), to_srgb = drawn.gains, np.linalg.inv(drawn.matrices[0])
    brightness = 2.0**stops_under / gains[1]
    colour = CameraColour(gains[1] / gains, to_srgb, brightness, smoothstep=True, saturation=1 / brightness)
    return cv2.merge(list(scene)), colour


def _light_lamps(scene: np.ndarray, white: np.ndarray, scale: int, rng: np.random.Generator) -> None:
    """Draw round lamps and square windows of warm light, in place."""
    for index in range(LAMPS):
        x, y = (int(side * rng.uniform(0.15, 0.85)) for side in scene.shape[1::-1])
        light = (white * [1.2, 1, 0.6] * rng.uniform(0.4, 1)).tolist()
        if index % 2:
            cv2.circle(scene, (x, y), round(scale * rng.uniform(1, 3)), light, -1)
        else:
            cv2.rectangle(scene, (x, y), (x + 6 * scale, y + 8 * scale), light, -1)


def _collect(scene: np.ndarray, aperture: int) -> np.ndarray:
    """What a pixel collects at each place of the (H, W, 3) scene, as planes. An even one sits on the corners."""
    reach = aperture // 2
    mirrored = cv2.copyMakeBorder(scene, reach, reach, reach, reach, cv2.BORDER_REFLECT)
    return camera.pixel_aperture(np.array(cv2.split(mirrored)), aperture)


def _read(collected: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """(4, H, W): each Bayer plane's own colour at its positions, x + iy in the pixels of `collected`."""
    points = camera.single_precision(positions)[..., None].view(np.float32)
    return np.stack(
        [
            cv2.remap(collected[colour], at, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT_101)
            for colour, at in zip(camera.BAYER_COLOURS, points, strict=True)
        ]
    )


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

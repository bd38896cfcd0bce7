"""A DNG's opcode lists: the corrections that the camera leaves to whoever reads the file.

A list is big-endian whatever the file's byte order. List 1 applies to the stored mosaic, list 2 to its active area in
linear light, and list 3 to that area after demosaicking. Parsing raises ValueError or struct.error for a damaged list.
"""

import struct
from dataclasses import dataclass, field

import numpy as np

from burstport.imaging import Size

_FIX_VIGNETTE_RADIAL, _FIX_BAD_PIXELS_CONSTANT, _FIX_BAD_PIXELS_LIST, _GAIN_MAP = 3, 4, 5, 9
_NAMES = {
    1: "WarpRectilinear", 2: "WarpFisheye", 3: "FixVignetteRadial", 4: "FixBadPixelsConstant", 5: "FixBadPixelsList",
    6: "TrimBounds", 7: "MapTable", 8: "MapPolynomial", 9: "GainMap", 10: "DeltaPerRow", 11: "DeltaPerColumn",
    12: "ScalePerRow", 13: "ScalePerColumn",
}  # fmt: skip
_OPTIONAL = 1  # a flag: readers may skip the opcode
_GAIN_MAP_HEADER = struct.Struct(">4i4I2I4dI")


@dataclass(frozen=True)
class GainMap:
    area: tuple[int, int, int, int]  # top, left, bottom and right; an empty one means the whole picture
    pitch: tuple[int, int]  # it applies to every so many rows and columns of the area
    colours: range  # the image planes that it applies to; a mosaic is plane 0
    origin: tuple[float, ...]  # of the first point, as shares of the picture's height and width
    spacing: tuple[float, ...]
    points: np.ndarray  # (rows, columns, planes); the last plane serves any further colours
    demosaicked: bool

    def gains(self, rows: np.ndarray, columns: np.ndarray, size: Size, phase: Size, colour: int) -> np.ndarray:
        """Gains at `rows` × `columns` for the pixels of one Bayer phase (row and column modulo 2) and its colour."""
        plane = colour if self.demosaicked else 0
        off_pitch = any((phase[axis] - self.area[axis]) % self.pitch[axis] for axis in (0, 1))
        if plane not in self.colours or off_pitch:
            return np.ones((len(rows), len(columns)))
        gains = self.points[..., min(plane, self.points.shape[2] - 1)]
        inside = []
        for axis, positions in enumerate((rows, columns)):
            places = ((positions + 0.5) / size[axis] - self.origin[axis]) / self.spacing[axis]
            steps = np.arange(gains.shape[axis])
            weights = np.maximum(1 - np.abs(places.clip(0, steps[-1])[:, None] - steps), 0)
            gains = weights @ gains if axis == 0 else gains @ weights.T
            # Positions are the centres of cells, which can lie up to 1.5 pixels outside an area that holds their pixel.
            inside.append((positions > self.area[axis] - 2) & (positions < self.area[axis + 2] + 2))
        whole = self.area[2] <= self.area[0] or self.area[3] <= self.area[1]
        return gains if whole else np.where(np.outer(*inside), gains, 1)


@dataclass(frozen=True)
class RadialVignette:
    """The gain 1 + k₀r² + … + k₄r¹⁰, with r = 1 at the corner that is farthest from the centre."""

    coefficients: tuple[float, ...]
    centre: tuple[float, float]  # as shares of the picture's height and width

    def gains(self, rows: np.ndarray, columns: np.ndarray, size: Size, phase: Size, colour: int) -> np.ndarray:
        centre = np.multiply(self.centre, size)
        squared = np.add.outer((rows + 0.5 - centre[0]) ** 2, (columns + 0.5 - centre[1]) ** 2)
        farthest = np.square(np.maximum(centre, size - centre)).sum()
        return np.polynomial.polynomial.polyval(squared / farthest, (1, *self.coefficients))


@dataclass
class Corrections:
    """What the three lists ask for, in coordinates of the active area."""

    shading: list[GainMap | RadialVignette] = field(default_factory=list)  # their gains multiply
    bad_values: list[int] = field(default_factory=list)  # a pixel that was stored with one of these is bad
    bad_areas: list[np.ndarray] = field(default_factory=list)  # each (n, 4): top, left, bottom and right
    skipped: list[str] = field(default_factory=list)  # names of opcodes that are required, and not applied


def parse_opcodes(lists: dict[int, bytes], active_corner: Size) -> Corrections:
    """Read the lists, given by their number. `active_corner` is where the active area starts in the stored mosaic."""
    found = Corrections()
    for number, data in lists.items():
        offset = 4
        for _ in range(int.from_bytes(data[:4], "big")):
            code, _version, flags, length = struct.unpack_from(">4I", data, offset)
            (body,) = struct.unpack_from(f"{length}s", data, offset + 16)
            offset += 16 + length
            if code == _GAIN_MAP and number > 1 and max((gain_map := _gain_map(body, number == 3)).pitch) <= 2:
                found.shading.append(gain_map)
            elif code == _FIX_VIGNETTE_RADIAL and number > 1:
                *coefficients, x, y = struct.unpack(">7d", body)
                found.shading.append(RadialVignette(tuple(coefficients), (y, x)))
            elif code == _FIX_BAD_PIXELS_CONSTANT and number == 1:
                found.bad_values.append(struct.unpack(">2I", body)[0])
            elif code == _FIX_BAD_PIXELS_LIST and number < 3:
                found.bad_areas.append(_bad_areas(body) - np.tile(active_corner if number == 1 else (0, 0), 2))
            elif not flags & _OPTIONAL:
                found.skipped.append(_NAMES.get(code, f"opcode {code}"))
    return found


def _gain_map(body: bytes, demosaicked: bool) -> GainMap:
    header = _GAIN_MAP_HEADER.unpack_from(body)
    area, (plane, planes), pitch, counts = header[:4], header[4:6], header[6:8], header[8:10]
    # Along an axis with one point, the spacing and origin mean nothing.
    spacing = tuple(step if count > 1 else 1.0 for step, count in zip(header[10:12], counts, strict=True))
    origin = tuple(start if count > 1 else 0.0 for start, count in zip(header[12:14], counts, strict=True))
    points = np.frombuffer(body, ">f4", offset=_GAIN_MAP_HEADER.size).reshape(*counts, header[14])
    if not (points.size and min(pitch) > 0 and min(spacing) > 0):
        raise ValueError("a GainMap is empty")
    return GainMap(area, pitch, range(plane, plane + planes), origin, spacing, points.astype(float), demosaicked)


def _bad_areas(body: bytes) -> np.ndarray:
    _bayer_phase, point_count, rectangle_count = struct.unpack_from(">3I", body)
    numbers = np.frombuffer(body, ">i4", offset=12).astype(np.intp)
    points = numbers[: 2 * point_count].reshape(point_count, 2)
    return np.vstack([np.hstack([points, points + 1]), numbers[2 * point_count :].reshape(rectangle_count, 4)])

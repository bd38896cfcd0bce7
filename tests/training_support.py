"""Small data sets on disk, for the tests of training and evaluation."""

import pickle
from collections import OrderedDict

import cv2
import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torchvision.models.vgg import cfgs, make_layers

from burstport.burst.simulate import simulate_burst
from burstport.live.simulation import simulate_clip
from burstport.models import build_model
from burstport.scenes import Scene
from burstport.train.data.engine import DataRequest


def request_for(model, folder, patch=16, **options):
    return DataRequest(folder, build_model(model).description, patch, torch.device("cpu"), **options)


def save_photo(path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture if picture.dtype == np.uint8 else np.rint(picture * 255).astype(np.uint8)).save(
        path, **options
    )
    return path


def write_photos(folder, count=2, side=200):
    return [save_photo(folder / f"{seed}.png", Scene(seed).draw(side, side)) for seed in range(count)]


def write_random_vgg(path):
    """Stands in for the published VGG-16, whose layout it has."""
    torch.manual_seed(0)
    backbone = torch.nn.ModuleDict({"features": make_layers(cfgs["D"])})
    for layer in backbone.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    save_file(backbone.state_dict(), path)
    return backbone


def blobs(side, cell=12, seed=0):
    """Smooth enough that any interpolation agrees, and busy enough that a small shift shows."""
    coarse = np.random.default_rng(seed).uniform(0.35, 0.75, (side // cell, side // cell, 3)).astype(np.float32)
    return cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)


def misfit(frames, target, displacement):
    """Mean error between (F, 4, H, W) frames and the target, if a sample lies `displacement` cells before its own."""
    cells, zoom = frames.shape[-1], target.shape[-1] // frames.shape[-1]
    errors = []
    for planes, (dx, dy) in zip(frames.numpy(), displacement.numpy(), strict=True):
        for plane, (colour, y, x) in zip(planes, [(0, 1, 1), (1, 1, 3), (1, 3, 1), (2, 3, 3)], strict=True):
            across = (np.arange(cells) + x / 4 - dx) * zoom - 0.5
            down = (np.arange(cells)[:, None] + y / 4 - dy) * zoom - 0.5
            wanted = cv2.remap(target[colour].numpy().copy(), across.astype("f4"), down.astype("f4"), cv2.INTER_CUBIC)
            inside = (np.minimum(across, down) > 2) & (np.maximum(across, down) < cells * zoom - 3)
            errors.append(np.abs(plane - wanted)[inside])
    return np.concatenate(errors).mean()


def _write_planes(path, planes):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), np.rint(planes.clip(0, 65535)).astype(np.uint16).transpose(1, 2, 0))


def _published_burst(seed, side):
    return simulate_burst(Scene(seed).draw(side, side), frames=14, scale=4, seed=seed, shot=1e-4, shift=2, degrees=0)


def moved(planes, x, y):
    shift, size = np.array([[1, 0, x], [0, 1, y]], float), planes.shape[:0:-1]
    return np.stack(
        [cv2.warpAffine(p, shift, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT) for p in planes]
    )


def write_synthetic_burst_val(folder):
    burst = _published_burst(0, 192)
    for index, planes in enumerate(burst.frames):
        _write_planes(folder / "bursts/0000" / f"im_raw_{index:02}.png", planes * 2**14)
    _write_planes(folder / "gt/0000/im_rgb.png", moved(burst.truth, -1.5, -1.5) * 2**14)
    return burst


def write_burstsr(split, names=("0001_0001",)):
    """The truth is shifted, darker and in other colours, as a second camera's is."""
    for seed, name in enumerate(names):
        burst = _published_burst(seed, 192)
        other = np.tensordot([[0.5, 0.1, 0], [0, 0.4, 0.05], [0.05, 0, 0.6]], moved(burst.truth, 3, -2), 1)
        shots = {f"samsung_{index:02}": (planes * 1023, 64) for index, planes in enumerate(burst.frames)}
        for shot, (planes, black) in (shots | {"canon": (other * 16383, 2048)}).items():
            _write_planes(split / name / shot / "im_raw.png", planes + black)
            meta = {"exif_data": OrderedDict(iso=100), "black_level": [black] * 4, "color_matrix": np.eye(3)}
            (split / name / shot / "meta_info.pkl").write_bytes(pickle.dumps(meta))
    return burst


def write_live2k(item, side=128):
    clip = simulate_clip(Scene(0).draw(side, side), 0, codec=None)
    for index, frame in enumerate(clip.frames):
        save_photo(item / "lq_sequence" / f"{index:03}.png", frame)
    save_photo(item / "ref.png", clip.cover)
    save_photo(item / "gt.png", clip.truth)
    return clip

"""How each benchmark compares a result with its truth."""

from dataclasses import dataclass

import numpy as np

from burstport.burst.colour import CameraColour, finish
from burstport.errors import BurstportError
from burstport.metrics import delta_e, psnr, ssim, ssim_map, studio_luma

from .scoreboard import Distance, Scores

BORDER = 40
LEVELS = 2**14


@dataclass(frozen=True)
class Judge:
    """PSNR alone if `quick`; LPIPS only where it is given."""

    quick: bool
    lpips: Distance | None = None

    def linear(
        self,
        result: np.ndarray,
        truth: np.ndarray,
        colour: CameraColour | None = None,
        valid: np.ndarray | None = None,
    ) -> Scores:
        """(3, H, W) camera RGB at 14 bits less a 40-pixel border, counting only `valid` pixels.

        PSNR, SSIM and LPIPS are of linear values, as the burst benchmarks have them. ΔE and the second PSNR are of
        the finished pictures, which needs the camera's `colour`.
        """
        inner = np.s_[..., BORDER:-BORDER, BORDER:-BORDER]
        result, truth = (np.rint(picture[inner].clip(0, 1) * LEVELS) / LEVELS for picture in (result, truth))
        valid = np.ones(truth.shape[1:], bool) if valid is None else valid[inner]
        if not valid[5:-5, 5:-5].any():
            raise BurstportError("A picture has nothing to score: it is too small, or does not show its truth's scene.")
        scores = {"psnr": psnr(result[:, valid], truth[:, valid])}
        if colour is not None:
            shown, wanted = (finish(picture, colour)[valid][None] / np.float32(255) for picture in (result, truth))
            scores["tone_mapped_psnr"] = psnr(shown, wanted)
            if not self.quick:
                scores["delta_e"] = delta_e(shown, wanted)
        if self.quick:
            return scores
        result, truth = result.transpose(1, 2, 0), truth.transpose(1, 2, 0)
        scores["ssim"] = float(ssim_map(result, truth)[5:-5, 5:-5][valid[5:-5, 5:-5]].mean())
        return scores | ({"lpips": self.lpips(result, truth)} if self.lpips else {})

    def display(self, result: np.ndarray, truth: np.ndarray) -> Scores:
        """(H, W, 3) in [0, 1], as Live2K does it: rounded to 8 bits, PSNR and SSIM on Y, no border."""
        result, truth = (np.rint(picture.clip(0, 1) * 255) / 255 for picture in (result, truth))
        planes = studio_luma(result), studio_luma(truth)
        scores = {"psnr": psnr(*planes)}
        if self.quick:
            return scores
        scores |= {"delta_e": delta_e(result, truth), "ssim": ssim(*planes)}
        return scores | ({"lpips": self.lpips(result, truth)} if self.lpips else {})

"""Make the README's before-and-after picture, from the shipped weights.

python -m benchmarks.showcase [--model mfsr-gan] [-o docs/before-after.jpg]
"""

import argparse
from pathlib import Path

from PIL import Image

from burstport.runtime.engine import open_engine
from burstport.runtime.report.showcase import make_showcase


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="mfsr-gan")
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parents[1] / "docs" / "before-after.jpg")
    options = parser.parse_args()
    showcase = make_showcase(open_engine(options.model))
    Image.fromarray(showcase.picture).save(options.output, quality=85, subsampling=0, optimize=True)
    print(f"Wrote {options.output}: {showcase.gain:+.1f} dB over {showcase.baseline}")


if __name__ == "__main__":
    main()

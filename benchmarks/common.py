"""What the timing scripts share."""

import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

PHOTO = Path(__file__).parent.parent / "examples/astronaut.png"


def mirrored(height, width, path=PHOTO):
    """A photograph as 8-bit RGB, cropped or mirrored to a size."""
    photo = np.asarray(Image.open(path).convert("RGB"))
    return np.pad(photo, ((0, height), (0, width), (0, 0)), "symmetric")[:height, :width].copy()


def as_tensor(pixels):
    return torch.tensor(np.asarray(pixels)).permute(2, 0, 1)[None].contiguous() / 255


def timed(function, *arguments, repeats=1, **keywords):
    """The last result, and the least time."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = function(*arguments, **keywords)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return result, min(times)


def row(*cells):
    """Print a row of a Markdown table."""
    texts = (f"{float(f'{cell:.2g}'):g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)

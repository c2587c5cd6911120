"""Score the noise and kernel checks: python benchmarks/noise.py camera FOLDER [EFFORT] | alarms FOLDER...

`camera` restores each NAME_noisy.png, and scores it against NAME_mean.png. `alarms` cuts crops from clean photographs,
degrades them, and counts wrong decisions.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from common import row
from PIL import Image
from scipy.ndimage import gaussian_filter

import gsure_plugins as gp
from gsure_plugins.io.picture import stored_as

CROPS = 240
random = np.random.default_rng(7)


def psnr(image, truth):
    return -10 * np.log10(np.mean((image - truth / 255) ** 2))


def camera(folder, effort="quick"):
    scores = []
    for path in sorted(Path(folder).glob("*_noisy.png")):
        noisy, truth = (np.asarray(Image.open(str(path).replace("_noisy", end))) for end in ("_noisy", "_mean"))
        result = gp.restore(noisy, effort=effort)
        scores.append((psnr(noisy / 255, truth), psnr(result.image, truth), result.seconds))
    least = min(after - before for before, after, _ in scores)
    print("{:.2f} to {:.2f} dB in {:.1f} s;".format(*np.mean(scores, 0)), f"the least gain is {least:.2f} dB")


def crops(folders):
    paths = sorted(path for folder in folders for path in Path(folder).glob("*.png"))
    for index in range(CROPS):
        photo = np.asarray(Image.open(paths[index % len(paths)])) / 255
        side = min(random.choice([128, 256]), *photo.shape[:2])
        top, left = (random.integers(n - side + 1) for n in photo.shape[:2])
        yield photo[top : top + side, left : left + side]


def shake():
    path = random.standard_normal((200, 2)).cumsum(0).cumsum(0)
    path -= path.mean(0)
    kernel = np.zeros((21, 21))
    np.add.at(kernel, tuple(np.rint(10 + 8 * path / np.abs(path).max()).astype(int).T), 1)
    return gaussian_filter(kernel, 0.5)


def checked(x, kernel, sigma, grain=0.0, turn=1):
    noise = gaussian_filter(random.standard_normal(x.shape), grain, axes=(0, 1))
    y = stored_as(gp.degrade(x, kernel) + sigma / 255 * noise / noise.std(), np.dtype(np.uint8))
    return gp.restore(y, kernel if turn == 1 else kernel[::-1, ::-1], method="bicubic")


def alarms(*folders):
    def blur():
        return random.choice([None, None, "gaussian:1", "gaussian:1.6"])

    def is_correlated(result):
        return result.noise["model"] == "correlated"

    def is_changed(result):
        return any("kernel does not fit" in text for text in result.warnings)

    def kernel():
        return (shake(), f"disk:{random.uniform(2, 5)}", f"gaussian:{random.uniform(1, 2.5)}")[random.integers(3)]

    mistakes = {
        "White noise taken as correlated": lambda x: is_correlated(checked(x, blur(), random.choice([2, 5, 15, 25]))),
        "A clean crop given over 5/255": lambda x: checked(x, None, 0).sigma > 5 / 255,
        "Correlated noise missed": lambda x: not is_correlated(checked(x, blur(), 8, random.uniform(0.6, 1))),
        "A right kernel changed": lambda x: is_changed(checked(x, kernel(), random.choice([1, 2.5, 7]))),
        "A turned kernel left": lambda x: not is_changed(checked(x, shake(), 2.5, turn=-1)),
    }
    row("Mistake", f"Of {CROPS} crops")
    for name, is_mistaken in mistakes.items():
        row(name, sum(map(is_mistaken, crops(folders))))


warnings.simplefilter("ignore", gp.errors.RestorationWarning)
{"camera": camera, "alarms": alarms}[sys.argv[1]](*sys.argv[2:])

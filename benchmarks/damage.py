"""How often samples are set aside in clean images, and whether damaged ones come out worse than they went in.

python benchmarks/damage.py false-alarms FOLDER...
python benchmarks/damage.py harm [DRAWS] [EFFORT]
python benchmarks/damage.py cost FOLDER [EFFORT]
"""

import io
import sys
import warnings
from collections import Counter
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

import gsure_plugins as gp
from gsure_plugins.problem import preparation

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from scenes import eight_bits  # noqa: E402

KERNELS = (None, "gaussian:1", "gaussian:2", "disk:3", "motion:11,30", "box:5")


class Nothing(gp.fitting.Method):
    bounded_memory = True

    def solve_one(self, y, physics, observer):
        return gp.fitting.Outcome(y)


def false_alarms(*folders):
    """Central 256×256 crops under six kernels, each as floats with little noise, in 8 bits and as a JPEG."""
    alarms, largest, count, split = Counter(), Counter(), 0, preparation.split_lights

    def counted(problem):
        step = split(problem)
        alarms["lights"] += step is not None
        return step

    preparation.split_lights = counted
    for number, path in enumerate(path for folder in folders for path in sorted(Path(folder).glob("*.png"))):
        x = np.asarray(Image.open(path))
        x = x[tuple(slice(max(n // 2 - 128, 0), n // 2 + 128) for n in x.shape[:2])]
        for index, kernel in enumerate(KERNELS):
            form = (number + index) % 3
            y = gp.degrade(x, kernel, sigma=(0.5, 8, 2)[form] / 255)
            y = eight_bits(y) if form else y
            if form == 2:
                Image.fromarray(y).save(file := io.BytesIO(), "JPEG", quality=90)
                y = np.asarray(Image.open(file))
            count += 1
            for kind, where in gp.restore(y, kernel, method=Nothing(), trust_kernel=True).flagged.items():
                if kind != "clipped":
                    alarms[kind] += 1
                    largest[kind] = max(largest[kind], float(where.mean()))
                    print(f"{path.name} {kernel} {('float', '8 bits', 'JPEG')[form]}: {where.sum()} {kind}")
    print(f"of {count} images: {dict(alarms)}; the largest share of samples: {dict(largest)}")


def harm(draws=200, effort="quick"):
    from damaged import gain_on_a_random_case

    gains = []
    for seed in range(int(draws)):
        gain, description = gain_on_a_random_case(seed, effort)
        gains.append(gain)
        if gain < 0.2:
            print(f"seed {seed}: {gain:+.2f} dB, {description}", flush=True)
    print(f"{np.sum(np.less(gains, 0))} of {draws} are worse; least {min(gains):.2f} dB, median {np.median(gains):.2f}")


def cost(folder, effort="quick"):
    """What looking for flaws in the samples and the kernel costs images that have none."""

    class Trusting(gp.models.SelfTrainedGSURE):
        def plan(self):
            return replace(super().plan(), inspects=False)

    scores = []
    for path, kernel in zip(sorted(Path(folder).glob("*.png")), cycle(KERNELS[1:]), strict=False):
        x = np.asarray(Image.open(path))[:256, :256]
        y = eight_bits(gp.degrade(x, kernel, sigma=0.01))
        results = (
            gp.restore(y, kernel, effort=effort),
            gp.restore(y, kernel, method=Trusting(effort), trust_kernel=True),
        )
        scores.append([(-10 * np.log10(np.mean((r.image - x / 255) ** 2)), r.seconds) for r in results])
    print("with the checks {:.3f} dB in {:.2f} s, without {:.3f} dB in {:.2f} s".format(*np.mean(scores, 0).ravel()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"false-alarms": false_alarms, "harm": harm, "cost": cost}[sys.argv[1]](*sys.argv[2:])

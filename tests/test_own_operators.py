"""`restore` and `degrade` with an operator whose measurement has a shape of its own, and on an unfit GPU."""

import numpy as np
import pytest
import torch
from deepinv import physics as P
from helpers import photo, psnr, tensor

import gsure_plugins as gp
from gsure_plugins import plugins
from gsure_plugins.by_name import choose_device, device_warnings
from gsure_plugins.errors import GsureError, InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X = photo(24, channels=1)[..., 0]


def burst():
    """Three shifted frames of one image."""
    return P.LinearPhysics(
        lambda x: torch.cat([x.roll(n, 3) for n in range(3)], 1),
        lambda y: sum(y[:, n : n + 1].roll(-n, 3) for n in range(3)),
        img_size=(1, 24, 24),
    )


OPERATORS = {
    "tomography": lambda: P.Tomography(20, 24, normalize=True),
    "compressed sensing": lambda: P.CompressedSensing(400, (1, 24, 24)),
    "burst": burst,
}


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_object_goes_both_ways(name):
    physics = OPERATORS[name]()
    y = gp.degrade(X, operator=physics, sigma=0.02)
    result = gp.restore(y, operator=physics, sigma=0.02, effort="instant")
    assert y.size == physics.A(tensor(X)).numel() and psnr(result.image.reshape(X.shape), X) > 19
    assert result.plot().axes


def test_an_operator_brings_its_noise_and_takes_deepinvs_layout():
    physics = P.Inpainting((1, 24, 24), 0.7, noise_model=P.GaussianNoise(0.03))
    result = gp.restore(physics(tensor(X)), operator=physics, effort="instant")
    assert result.image.shape == (1, 1, 24, 24) and result.sigma == pytest.approx(0.03)


def test_a_named_operator_is_told_the_images_size(register):
    register(plugins.Operator("scanner", lambda img_size: P.Tomography(20, img_size[-1], normalize=True)))
    y = gp.degrade(X, operator="scanner", sigma=0.02)
    with pytest.raises(InputError, match="img_size"):
        gp.restore(y, operator="scanner", sigma=0.02)
    options = {"img_size": (1, 24, 24)}
    assert psnr(gp.restore(y, operator="scanner", operator_options=options, sigma=0.02, effort="instant").image, X) > 19


def test_a_gpu_that_torch_does_not_support_is_passed_over(monkeypatch):
    answers = {"is_available": True, "device_count": 1, "get_arch_list": ["sm_75", "sm_90"]}
    for name, answer in (answers | {"get_device_capability": (6, 1)}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    assert choose_device(None).type == "cpu" and "6.1" in device_warnings(None)[0]
    with pytest.raises(InputError, match="needs 7.5"):
        choose_device("cuda")


def test_running_out_of_a_gpus_memory_names_a_remedy():
    def greedy(y, physics):
        raise torch.OutOfMemoryError

    with pytest.raises(GsureError, match="--device cpu"):
        gp.restore(np.asarray(X), method=greedy, sigma=0.01)

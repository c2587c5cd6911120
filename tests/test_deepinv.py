"""Our parts inside DeepInverse's trainers, optimisers and test suite."""

import copy
import inspect

import deepinv as dinv
import pytest
import torch
from deepinv import physics as P
from deepinv.tests import test_physics as their_tests
from helpers import ASYMMETRIC, photo, problem, psnr, tensor

from gsure_plugins import loss as L
from gsure_plugins import models
from gsure_plugins.networks import PatchCritic
from gsure_plugins.optim import PnPADMM
from gsure_plugins.physics import ThresholdedBlur, ThresholdedDownsampling, thresholded

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
QUIET = {"device": "cpu", "verbose": False, "show_progress_bar": False, "save_path": None}
PATCHES = tensor(photo(256, channels=1)).unfold(2, 32, 32).unfold(3, 32, 32).reshape(64, 1, 32, 32)
TRAIN, TEST = PATCHES[torch.arange(64) % 5 > 0], PATCHES[::5]


class Small(dinv.models.Reconstructor):
    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        layers = [torch.nn.Conv2d(inputs, outputs, 3, padding=1) for inputs, outputs in ((1, 16), (16, 16), (16, 1))]
        self.layers = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2])

    def forward(self, y, physics, **kwargs):
        return y + self.layers(y - 0.5)


def blur(kernel="gaussian:0.7", sigma=0.08):
    return ThresholdedBlur((1, 32, 32), kernel, noise_model=P.GaussianNoise(sigma))


def loader(**tensors):
    return torch.utils.data.DataLoader(dinv.datasets.TensorDataset(**tensors), 4, shuffle=True, drop_last=True)


def trained(losses, physics, data, epochs, **options):
    model = Small()
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    trainer = dinv.Trainer(
        model,
        physics,
        optimizer,
        data,
        epochs=epochs,
        losses=losses,
        scheduler=scheduler,
        metrics=None,
        **QUIET | options,
    )
    return trainer.train().eval()


def score(model, physics):
    torch.manual_seed(2)
    with torch.no_grad():
        return psnr(model(physics(TEST), physics), TEST)


def test_training_on_measurements_alone_comes_within_a_decibel_of_supervision():
    physics = blur()
    y = physics(TRAIN)
    supervised = score(trained(dinv.loss.SupLoss(), physics, loader(x=TRAIN, y=y), 30), physics)
    alone = score(trained(L.ProjectedGSURELoss(), physics, loader(y=y), 30), physics)
    assert alone > supervised - 1 and alone > score(lambda y, _: y, physics) + 2


@pytest.mark.parametrize(
    "physics", [blur(), P.BlurFFT((1, 32, 32), torch.ones(1, 1, 1, 1), noise_model=P.GaussianNoise(0.1))]
)
def test_training_beside_ei_with_a_kernel_and_sigma_for_each_sample(physics):
    generator = P.generator.MotionBlurGenerator((5, 5)) + P.generator.SigmaGenerator(0.07, 0.13)
    losses = [L.ProjectedGSURELoss(threshold=0.3), L.RedegradationLoss(), dinv.loss.EILoss(dinv.transform.Shift())]
    options = {"online_measurements": True, "physics_generator": generator}
    model = trained(losses, copy.deepcopy(physics), loader(x=TRAIN), 6, **options)
    assert score(model, blur(sigma=0.1)) > score(lambda y, _: y, blur(sigma=0.1)) + 1


def test_the_adversarial_trainer_moves_both_players():
    model, critic, physics = Small(), PatchCritic(1, 8, clip=None), blur()
    before = copy.deepcopy((model, critic))
    optimizer = dinv.training.AdversarialOptimizer(*(torch.optim.SGD(m.parameters(), 0.1) for m in (model, critic)))
    options = {"losses": L.NoiseGeneratorLoss(), "losses_d": L.NoiseCriticLoss(), "D": critic, "metrics": None}
    data = loader(y=physics(TRAIN[:8]))
    dinv.training.AdversarialTrainer(model, physics, optimizer, data, epochs=1, **options, **QUIET).train()
    for old, new in zip(before, (model, critic), strict=True):
        assert not torch.equal(next(old.parameters()), next(new.parameters()))


def test_a_pretrained_model_is_adapted_and_the_callers_copy_is_not():
    mild = blur("gaussian:0.4", 0.01)
    model = trained(dinv.loss.SupLoss(), mild, loader(x=TRAIN, y=mild(TRAIN)), 5)
    x, y, physics = problem(96, "gaussian:0.6", sigma=0.08, channels=1)
    before = model(y, physics).detach()
    assert psnr(models.ProjectedGSURE(400, backbone=model)(y, physics), x) > psnr(before, x) + 1
    assert torch.equal(model(y, physics), before) and not model.training


@pytest.mark.parametrize("factor", [1, 2])
@pytest.mark.parametrize("name", ["PGD", "HQS", "ADMM", "DPIR", "unfolded"])
def test_our_operators_give_what_deepinvs_give_in_its_optimisers(name, factor):
    kernel, size = torch.tensor(ASYMMETRIC).float()[None, None], (3, 32, 32)
    theirs = P.Downsampling(size, kernel, factor, noise_model=P.GaussianNoise(0.05))
    ours, y = thresholded(theirs), theirs(tensor(photo(32)))
    denoiser = dinv.models.DnCNN(depth=2, nf=4, pretrained=None)
    if name == "DPIR":
        model = dinv.optim.DPIR(0.05, denoiser)
    else:
        options = {"unfold": True, "trainable_params": ["stepsize"]} if name == "unfolded" else {}
        model = getattr(dinv.optim, "HQS" if options else name)(
            data_fidelity=dinv.optim.L2(), prior=dinv.optim.PnP(denoiser), max_iter=3, **options
        )
    results = [model(y, physics) for physics in (ours, theirs)]
    torch.testing.assert_close(*results, rtol=2e-3, atol=2e-3)
    if name == "unfolded":
        gradients = [torch.autograd.grad(x.square().sum(), denoiser.in_conv.weight)[0] for x in results]
        torch.testing.assert_close(*gradients, rtol=2e-3, atol=0.1)


@pytest.mark.parametrize(
    "denoiser", [dinv.models.WaveletDenoiser(level=2), dinv.models.TGVDenoiser(n_it_max=20), models.ColorBM3D()]
)
def test_any_deepinv_denoiser_works_in_admm(denoiser):
    x, y, physics = problem(48, "gaussian:0.8", sigma=0.02)
    assert psnr(PnPADMM(denoiser, iterations=4)(y, physics), x) > psnr(physics.A_dagger(y), x) + 3


@pytest.mark.parametrize(
    "build",
    [
        lambda size: ThresholdedBlur(size, ASYMMETRIC),
        lambda size: ThresholdedDownsampling(size, torch.ones(2, 2) / 2, 2),
        lambda size: thresholded(P.Inpainting(size, 0.5)),
        lambda size: thresholded(P.Blur(torch.ones(1, 1, 3, 3) / 9, "replicate"), 0.02, size),
    ],
    ids=["blur", "downsampling", "decomposable", "dense"],
)
@pytest.mark.parametrize(
    "name",
    [
        "operators_adjointness",
        "adjoint_autograd",
        "operators_norm",
        "pseudo_inverse",
        "concatenation",
        "operators_differentiability",
        "physics_state_dict",
        "clone",
        "device_consistency",
    ],
)
def test_deepinvs_own_physics_tests(name, build, monkeypatch):
    def find_operator(name, device, imsize=None, get_physics_param=False):
        physics = build((3, 16, 8))
        parameters = ["filter"] if isinstance(physics, ThresholdedDownsampling) else []
        return physics, (3, 16, 8), 1, torch.float, *([parameters] if get_physics_param else [])

    monkeypatch.setattr(their_tests, "find_operator", find_operator)
    monkeypatch.setattr(their_tests, "OPERATORS", ["ours_replicate"])
    test, device = getattr(their_tests, f"test_{name}"), torch.device("cpu")
    known = {"name": "ours_replicate", "device": device, "rng": torch.Generator().manual_seed(0)}
    test(*(known.get(parameter, False) for parameter in inspect.signature(test).parameters))


@pytest.mark.parametrize(
    "physics",
    [P.Inpainting((2, 16, 8), 0.5), P.MRI((torch.arange(8) % 3.0).sign().expand(16, 8))],
    ids=["mask", "mri"],
)
def test_a_decomposable_operator_keeps_deepinvs_pseudo_inverse_and_prox(physics):
    ours, z = thresholded(physics, img_size=(2, 16, 8)), torch.randn(1, 2, 16, 8)
    y = physics.A(torch.randn_like(z))
    assert type(ours).__name__ == "ThresholdedDecomposable"
    torch.testing.assert_close(ours.A_dagger(y), physics.A_dagger(y))
    torch.testing.assert_close(ours.prox_l2(z, y, 3.0), physics.prox_l2(z, y, 3.0))

import deepinv as dinv
import pytest
import torch
from deepinv import physics as P
from helpers import ASYMMETRIC, photo, problem, psnr, tensor
from test_rules import OPERATORS
from torch.utils._python_dispatch import TorchDispatchMode

from gsure_plugins import models, plugins
from gsure_plugins.errors import DivergenceError, InputError, RestorationWarning
from gsure_plugins.fitting import Fit, LowestRisk
from gsure_plugins.optim import NetworkFidelity, PnPADMM
from gsure_plugins.physics import ThresholdedBlur, ThresholdedDownsampling
from gsure_plugins.testing import check_method

NAMES = [entry.name for entry in plugins.entries("method") if entry.distribution == "gsure-plugins"]


def brief(name, steps=2, **options):
    offered = {"steps": steps, "iterations": 2, "effort": "quick", "denoiser": dinv.models.TVDenoiser(n_it_max=5)}
    return plugins.build("method", name, offered=offered, **options)


class Small(torch.nn.Conv2d):
    def __init__(self, channels=3):
        super().__init__(channels, channels, 5, padding=2, padding_mode="circular")


@pytest.mark.parametrize("name", NAMES)
def test_every_method_conforms(name):
    check_method(brief(name))


@pytest.mark.parametrize("name", NAMES)
def test_every_method_runs_under_deepinv_test(name):
    x, y, physics = problem(17, width=19)
    loader = torch.utils.data.DataLoader(dinv.datasets.TensorDataset(x=x, y=y))
    scores = dinv.test(
        brief(name), loader, physics, plot_convergence_metrics=False, verbose=False, show_progress_bar=False
    )
    assert scores["PSNR"] == pytest.approx(psnr(brief(name)(y, physics), x), abs=1e-3)


@pytest.mark.parametrize("name", NAMES)
def test_each_image_of_a_batch_uses_its_own_kernel_and_noise_level(name):
    x, kernels, sigmas = tensor(photo(24)).repeat(2, 1, 1, 1), torch.rand(2, 1, 3, 3) / 4.5, torch.tensor([0.02, 0.1])
    physics = P.BlurFFT((3, 24, 24), kernels, noise_model=P.GaussianNoise(sigmas))
    y = physics(x)
    alone = brief(name)(y[1:], P.BlurFFT((3, 24, 24), kernels[1:], noise_model=P.GaussianNoise(0.1)))
    assert torch.equal(brief(name)(y, physics)[1:], alone)


def test_convergence_metrics_score_without_steering():
    x, y, physics = problem(24)
    method = models.ProjectedGSURE(40, backbone=Small())
    restored, metrics = method(y, physics, x_gt=x, compute_metrics=True)
    assert torch.equal(restored, method(y, physics))
    assert metrics["psnr"][0][-1] == pytest.approx(psnr(restored.clamp(0, 1), x), abs=1e-3)
    assert len(metrics["risk"][0]) == 2


@pytest.mark.parametrize(
    "build",
    [
        lambda: models.SelfTrainedGSURE("quick", 3),
        lambda: models.ProjectedGSURE(150, 0.01, backbone=Small()),
        lambda: models.ZSSR(150, 0.01, backbone=Small()),
        lambda: models.DIP(400, 0.01, backbone=models.SkipNet(3, 3, (16, 32), (4, 4))),
        lambda: models.BackProjectionDIP(400, 0.01, backbone=models.SkipNet(3, 3, (16, 32), (4, 4))),
        # The critic's published weight is for six to ten times this noise, and would drown the data term.
        lambda: models.NoiseGANDIP(300, adversarial=0.1, backbone=models.SkipNet(3, 3, (16, 32), (4, 4)), drift=False),
        lambda: PnPADMM(dinv.models.TVDenoiser(n_it_max=10), beta=1e-3, rho=0.1),
    ],
    ids=["self-trained", "p-gsure", "zssr", "dip", "bp-dip", "noise-gan", "pnp"],
)
def test_methods_undo_a_convolution_and_not_a_correlation(build):
    method = build()  # here, where the backbone's weights are seeded
    x = tensor(photo(40))
    physics = ThresholdedBlur(x.shape[1:], ASYMMETRIC, noise_model=P.GaussianNoise(0.01))
    y = physics(x)
    mirrored = ThresholdedBlur(x.shape[1:], ASYMMETRIC[::-1, ::-1], noise_model=P.GaussianNoise(0.01))
    assert psnr(method(y, physics), x) > psnr(method(y, mirrored), x) + 1


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [name for name in OPERATORS if name != "negative mask"])  # deepinv masks noise twice
def test_gsure_methods_work_on_any_linear_operator(name):
    build, size, _ = OPERATORS[name]
    physics, x = build(), torch.nn.functional.interpolate(torch.rand(1, size[0], 3, 3), size[1:], mode="bilinear")
    for member in getattr(physics, "physics_list", [physics]):
        member.noise_model = P.GaussianNoise(0.02)
    y = physics(x)
    assert psnr(models.SelfTrainedGSURE("quick", 6)(y, physics), x) > psnr(physics.A_adjoint(y), x) + 1
    history = models.ProjectedGSURE(60, 0.01, backbone=Small(size[0]), threshold=0.2).solve(y, physics)[0]
    assert history.image.shape == x.shape and history.risk < 0.2 * x.square().mean()


def test_dip_stops_at_the_noise_level():
    _, y, physics = problem(32, "box:1", sigma=0.15)
    steps = []
    method = models.DIP(1000, 0.01, backbone=models.SkipNet(3, 3, (16, 16), (4, 4)))
    outcome = method.solve(y, physics, lambda progress: steps.append(progress.step))[0]
    assert steps[-1] < 1000
    assert 0.14 < (outcome.image - y).square().mean().sqrt() <= 0.15


class Memory(torch.nn.Module):
    """Can store the measurement, noise and all."""

    def __init__(self):
        super().__init__()
        self.image = torch.nn.Parameter(torch.full((1, 3, 32, 32), 0.5))

    def forward(self, x):
        return self.image + 0 * x


def test_p_gsure_stops_and_says_so_when_it_learns_the_noise():
    x, y, physics = problem(32, "box:1", sigma=0.1)
    with pytest.warns(RestorationWarning, match="begun to learn the noise"):
        restored, metrics = models.ProjectedGSURE(2000, 0.002, Memory())(y, physics, compute_metrics=True)
    assert len(metrics["risk"][0]) < 20 and (restored - y).square().mean() > 0.05**2


def test_an_early_risk_that_is_negative_by_chance_stops_nothing():
    keeper = LowestRisk(torch.zeros(1), standard_error=1.0)
    keeper.offer(torch.ones(1), torch.tensor(-2.0))
    assert not keeper.satisfied()
    for _ in range(1000):
        keeper.offer(torch.ones(1), torch.tensor(0.0))
    assert keeper.satisfied()


class Failing(Small):
    """Returns NaN from its n-th call on."""

    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def forward(self, x):
        self.calls -= 1
        return super().forward(x) * (1.0 if self.calls > 0 else torch.nan)


@pytest.mark.parametrize("method", [models.ProjectedGSURE, models.DIP, models.NoiseGANDIP])
def test_a_diverging_fit_returns_its_best_finite_iterate_or_raises(method):
    _, y, physics = problem(24)
    with pytest.warns(RestorationWarning, match="diverged"):
        assert method(50, backbone=Failing(10))(y, physics).isfinite().all()
    with pytest.raises(DivergenceError):
        method(50, backbone=Failing(0))(y, physics)


def test_other_divergences_are_reported_too():
    _, y, physics = problem(24)
    for method in (models.SelfTrainedGSURE("quick", 50, Failing(10)), models.ZSSR(50, backbone=Failing(10))):
        with pytest.raises(DivergenceError):
            method(y, physics)
    with pytest.warns(RestorationWarning, match="diverged"):
        assert models.DIP(20, 1e3, stop=False, backbone=Small())(y, physics).abs().max() < 10


@pytest.mark.parametrize("name", ["self-trained", "p-gsure", "dip", "bp-dip", "noise-gan", "zssr", "p-gsure-pnp"])
def test_a_step_never_reads_a_value_back(name, monkeypatch):
    """A CUDA graph could not capture one that does. The optimisers are left out: on a CPU they read their rate."""
    reads, step, counts = [], Fit.step, []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            reads.extend([function] * any(word in str(function) for word in ("local_scalar", "nonzero", "lift_fresh")))
            return function(*args, **(kwargs or {}))

    def watched(fit):
        counts.append(1)
        if fit.steps_done == 0:
            return step(fit)
        with Watch():
            return step(fit)

    monkeypatch.setattr(torch.optim.Adam, "step", lambda self: None)
    monkeypatch.setattr(Fit, "step", watched)
    brief(name, 4)(*problem(24)[1:])
    assert len(counts) == 4 and not reads


@pytest.mark.parametrize(("effort", "side", "steps"), [("best", 60, 225), ("best", 16, 200), ("standard", 64, 120)])
def test_a_small_image_takes_fewer_steps(effort, side, steps, monkeypatch):
    monkeypatch.setattr(Fit, "step", lambda fit: None)
    assert models.SelfTrainedGSURE(effort).solve(*problem(side)[1:])[0].history[-1][0] == steps


@pytest.mark.parametrize(
    "backbone",
    [
        lambda: dinv.models.UNet(3, 3, scales=2),
        lambda: dinv.models.DnCNN(depth=3, nf=8, pretrained=None),
        lambda: dinv.models.DRUNet(nc=(4, 4, 4, 4), nb=1, pretrained=None),
    ],
)
@pytest.mark.parametrize(
    "method", [models.SelfTrainedGSURE, models.ProjectedGSURE, models.DIP, models.NoiseGANDIP, models.ZSSR]
)
def test_deepinv_backbones_replace_our_networks(method, backbone):
    x, y, physics = problem(33)
    network = backbone()
    before = [weight.clone() for weight in network.parameters()]
    short, longer = (method(steps=steps, backbone=network)(y, physics) for steps in (1, 4))
    assert longer.shape == x.shape and not torch.equal(short, longer)
    assert all(map(torch.equal, before, network.parameters()))


def test_admm_reproduces_equation_11():
    _, y, physics = problem(32, "bicubic", 2)
    beta, rho = 0.002, 0.5

    def denoiser(x, level):
        return x / (1 + level)

    z, v = physics.A_dagger(y), 0
    for _ in range(3):
        f = physics.prox_l2(z - v, y, 1 / rho)
        z = denoiser(f + v, (beta / rho) ** 0.5)
        v = v + f - z
    torch.testing.assert_close(PnPADMM(denoiser, beta=beta, rho=rho, iterations=3)(y, physics), z)


class Pixels(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.image = torch.nn.Parameter(torch.zeros(1, 3, 16, 16))

    def forward(self, code):
        return self.image + 0


def test_network_fidelity_solves_the_prox_in_sums_and_stays_warm():
    x, y, physics = problem(16)
    fidelity = NetworkFidelity(models.DIP(learning_rate=0.02, backbone=Pixels()), 30)
    target = torch.rand_like(x)
    with torch.no_grad():
        errors = [
            (fidelity.prox(target, y, physics, gamma=2.0) - physics.prox_l2(target, y, 4.0)).abs().max()
            for _ in range(14)
        ]
    assert errors[0] > 0.1 and errors[-1] < 0.005


def test_network_fidelity_drives_deepinvs_admm_on_a_batch():
    x = tensor(photo(32)).repeat(2, 1, 1, 1)
    physics = ThresholdedDownsampling((3, 32, 32), "bicubic", 2, noise_model=P.GaussianNoise(0.02))
    y, fidelity = physics(x), NetworkFidelity(models.ProjectedGSURE(backbone=Small(), learning_rate=0.01), 40)
    prior = dinv.optim.PnP(dinv.models.MedianFilter())
    admm = dinv.optim.ADMM(fidelity, prior, g_param=0.1, max_iter=4, custom_init=fidelity.start)
    together = admm(y, physics)
    assert psnr(together, x) > psnr(x.mean(), x) + 2
    assert torch.equal(together, admm(y, physics))
    torch.testing.assert_close(together[1:], admm(y[1:], physics))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda y, physics: models.DIP(2)(y * torch.nan, physics), "NaN"),
        (lambda y, physics: models.DIP(2)(y[..., 1:], physics), "shape"),
        (lambda y, physics: models.DIP(2, sigma=[0.1, 0.2])(y, physics), "batch"),
        (lambda y, physics: models.DIP(2)(y, P.Haze()), "linear"),
        (lambda y, physics: models.SelfTrainedGSURE(sigma=-1), "negative"),
        (lambda y, physics: models.SelfTrainedGSURE("fast"), "effort"),
        (lambda y, physics: models.NoiseGANDIP(reconstruction=0, adversarial=0), "nothing would fit"),
        (lambda y, physics: models.ZSSR(2)(y, P.Inpainting((3, 16, 16), 0.5)), "downsampling"),
    ],
)
def test_bad_calls_name_their_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call(*problem(16)[1:])

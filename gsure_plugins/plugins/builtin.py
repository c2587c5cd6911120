"""This package's own records. They register through the same entry point as anyone else's."""

from gsure_plugins.plugins.hooks import hookimpl
from gsure_plugins.plugins.records import Denoiser, Kernel, Loss, Method, Operator, Rule

_PHYSICS = "gsure_plugins.physics"
_LOSS = "gsure_plugins.loss"
_MODELS = "gsure_plugins.models"


@hookimpl
def gsure_operators() -> list[Operator]:
    return [
        Operator("blur", f"{_PHYSICS}:ThresholdedBlur", "Convolution with the kernel"),
        Operator("downsampling", f"{_PHYSICS}:ThresholdedDownsampling", "Convolution, then decimation by the scale"),
        Operator("demosaicing", "deepinv.physics:Demosaicing", "A BGGR Bayer mosaic, stored in three channels"),
    ]


@hookimpl
def gsure_kernels() -> list[Kernel]:
    return [
        Kernel("gaussian", f"{_PHYSICS}.kernels:gaussian", "gaussian:STD"),
        Kernel("disk", f"{_PHYSICS}.kernels:disk", "disk:RADIUS, a defocus"),
        Kernel("box", f"{_PHYSICS}.kernels:box", "box:SIZE, a uniform square"),
        Kernel("motion", f"{_PHYSICS}.kernels:motion", "motion:LENGTH,DEGREES, a straight line"),
        Kernel("bicubic", f"{_PHYSICS}.kernels:bicubic", "Pillow's bicubic reduction"),
        Kernel("lanczos", f"{_PHYSICS}.kernels:lanczos", "Pillow's Lanczos-3 reduction"),
        Kernel("widefield", f"{_PHYSICS}.optics:widefield", "widefield:NA,WAVELENGTH,INDEX, a microscope's in 3-D"),
        Kernel("confocal", f"{_PHYSICS}.optics:confocal", "confocal:NA,WAVELENGTH,INDEX,PINHOLE, likewise"),
    ]


@hookimpl
def gsure_rules() -> list[Rule]:
    fourier = f"{_PHYSICS}.fourier:fourier_rule"
    return [
        Rule("blur", fourier, "Fourier, for circular padding", physics="deepinv.physics:Blur"),
        Rule("blur-fft", fourier, "Fourier", physics="deepinv.physics:BlurFFT"),
        Rule("downsampling", fourier, "Fourier, for circular padding", physics="deepinv.physics:Downsampling"),
        Rule("denoising", fourier, "The identity", physics="deepinv.physics:Denoising"),
        Rule(
            "decomposable",
            f"{_PHYSICS}.decomposable:decomposable_rule",
            "The operator's own SVD",
            physics="deepinv.physics:DecomposablePhysics",
        ),
    ]


@hookimpl
def gsure_losses() -> list[Loss]:
    return [
        Loss("p-gsure", f"{_LOSS}:ProjectedGSURELoss", "Unbiased estimate of the projected error"),
        Loss("recorrupted-gsure", f"{_LOSS}:RecorruptedGSURELoss", "Projected GSURE's gradient in one pass"),
        Loss("back-projection", f"{_LOSS}:BackProjectionLoss", "The residual through the pseudo-inverse"),
        Loss("redegradation", f"{_LOSS}:RedegradationLoss", "Restore degraded copies of the estimate"),
        Loss("self-supervision", f"{_LOSS}:SelfSupervisionLoss", "Stay near the previous output"),
        Loss("noise-generator", f"{_LOSS}:NoiseGeneratorLoss", "Make the residual pass for noise"),
        Loss("noise-critic", f"{_LOSS}:NoiseCriticLoss", "Tell noise from the residual"),
    ]


@hookimpl
def gsure_denoisers() -> list[Denoiser]:
    return [
        Denoiser("learnt", f"{_MODELS}:LearntDenoiser", "The default method's start, trained on synthetic scenes"),
        Denoiser("bm3d", f"{_MODELS}:ColorBM3D", "BM3D in opponent colour"),
        Denoiser("tv", "deepinv.models:TVDenoiser", "DeepInverse's total variation"),
    ]


@hookimpl
def gsure_methods() -> list[Method]:
    return [
        Method("self-trained", f"{_MODELS}:SelfTrainedGSURE", "The default: a learnt start that adapts to the image"),
        Method("p-gsure", f"{_MODELS}:ProjectedGSURE", "Deep projected GSURE (Abu-Hussein et al.)"),
        Method("p-gsure-pnp", f"{_MODELS}.plug_and_play:p_gsure_pnp", "Projected GSURE inside P&P-ADMM"),
        Method("noise-gan", f"{_MODELS}:NoiseGANDIP", "Deep image prior with a noise critic (Han et al.)"),
        Method("dip", f"{_MODELS}:DIP", "Deep image prior, stopped at the noise level"),
        Method("dip-pnp", f"{_MODELS}.plug_and_play:dip_pnp", "Deep image prior inside P&P-ADMM"),
        Method("dip-seq", f"{_MODELS}:SequentialDIP", "One deep image prior to denoise, then one to restore"),
        Method("bp-dip", f"{_MODELS}:BackProjectionDIP", "Deep image prior with the back-projection loss"),
        Method("zssr", f"{_MODELS}:ZSSR", "Zero-shot super-resolution"),
        Method("pnp", f"{_MODELS}.plug_and_play:pnp", "P&P-ADMM with a least-squares data step"),
        Method("richardson-lucy", f"{_MODELS}:RichardsonLucy", "Richardson-Lucy deconvolution, 30 iterations"),
        Method("bicubic", f"{_MODELS}:Bicubic", "Bicubic enlargement, no restoration"),
    ]

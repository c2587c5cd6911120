"""What a deepinv convolution's padding says about the scene beyond the image."""

from deepinv.physics import Blur, Downsampling


def is_like_real_borders(physics: Blur | Downsampling, img_size: tuple[int, ...]) -> bool:
    """Whether little is lost by taking the scene beyond the borders as unknown, and as a continuation of the image."""
    return physics.padding != "constant"

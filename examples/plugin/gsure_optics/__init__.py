"""The records. Nothing heavy is imported here, so that `gsure plugins` stays quick."""

from gsure_plugins import hookimpl
from gsure_plugins.plugins import Kernel, Operator


@hookimpl
def gsure_kernels() -> list[Kernel]:
    return [Kernel("airy", "gsure_optics.optics:airy", "airy:RADIUS of the first dark ring, in pixels")]


@hookimpl
def gsure_operators() -> list[Operator]:
    return [Operator("bayer", "gsure_optics.optics:Bayer", "Blur, then a colour mosaic: one grey image in, RGB out")]

"""Read and write users' image and kernel files."""

from gsure_plugins.io.atomic import write_atomically
from gsure_plugins.io.files import IMAGE_SUFFIXES, check_writable, read_picture, write_picture
from gsure_plugins.io.kernels import read_kernel, resolve_kernel
from gsure_plugins.io.picture import Picture, Stack

__all__ = [
    "IMAGE_SUFFIXES",
    "Picture",
    "Stack",
    "check_writable",
    "read_kernel",
    "read_picture",
    "resolve_kernel",
    "write_atomically",
    "write_picture",
]

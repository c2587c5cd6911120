"""Read and write users' image and kernel files."""

from gsure_plugins.io.atomic import write_atomically
from gsure_plugins.io.draft import Draft
from gsure_plugins.io.files import IMAGE_SUFFIXES, is_stamped, read_picture, suffix_of, write_picture
from gsure_plugins.io.kernels import kernel_file, read_kernel, resolve_kernel
from gsure_plugins.io.picture import Picture, Stack

__all__ = [
    "IMAGE_SUFFIXES",
    "Draft",
    "Picture",
    "Stack",
    "is_stamped",
    "kernel_file",
    "read_kernel",
    "read_picture",
    "resolve_kernel",
    "suffix_of",
    "write_atomically",
    "write_picture",
]

"""Settings of the whole process. Commands and their workers make them; a library call never does."""

import ctypes
import os
import platform
import warnings

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def tune_process() -> None:
    """Call it before torch is imported."""
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")  # for a plug-in's operation that MPS lacks
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # its advice on tokens is not the user's concern
    warnings.filterwarnings("ignore", module="PIL")  # damaged metadata, and sizes under our own limit
    if platform.libc_ver()[0] == "glibc":
        # It hands large blocks back to the kernel, so each step's activations would be page-faulted in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**28)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)

"""Keeping a step's memory for the next, where the C library would hand it back."""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # glibc's numbers for these settings.


def keep_freed_memory() -> None:
    """Otherwise every step faults in the pages of its features anew. It cannot be undone."""
    if platform.libc_ver()[0] == "glibc":
        for setting, mib in ((_MMAP_THRESHOLD, 32), (_TRIM_THRESHOLD, 1024), (_TOP_PAD, 64)):
            ctypes.CDLL(None).mallopt(setting, mib * 2**20)

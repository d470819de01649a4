"""Has glibc keep a little freed memory, so that each large result need not get fresh pages.

By default a thread's heap is given back as soon as it is empty. TensorFlow's threads then spend
several times as long on page faults as on a batch, and the job's threads a third of their time.
"""

import ctypes
import os
import platform

_HEAP = 2**26  # The size of each of a thread's heaps. A larger block is always mapped afresh.
# An empty heap is kept until the one before has this much room.
_ROOM = 56 * 2**20
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def keep_freed_blocks() -> None:
    """Does nothing if the user has tuned the allocator."""
    is_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        mallopt = ctypes.CDLL(None).mallopt
        for largest in (_HEAP // 2, _HEAP):  # Before 2.35, glibc refuses the second.
            mallopt(_M_MMAP_THRESHOLD, largest)
        mallopt(_M_TOP_PAD, _ROOM)
        mallopt(_M_TRIM_THRESHOLD, 2 * _HEAP)

"""What Linux says of this process."""

import mmap
from pathlib import Path


def mapped_bytes():
    """The address space in use, which is what `ulimit -v` counts."""
    return int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE

"""How much inference holds at once. No limit changes a mask."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MemoryLimits:
    light_bytes: int = 2**28  # A scan whose sums take more has the memory to itself.
    slab_values: int = 2**21  # Such a slab stays in the processor's cache.
    spooled_bytes: int = 2**26  # Probabilities beyond this wait on the disk.
    batch_voxels: int = 2**17  # On a CPU.


USUAL_LIMITS = MemoryLimits()

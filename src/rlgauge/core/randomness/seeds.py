"""Episode seeds, and the random streams that hang from them.

Stored runs depend on these numbers: changing them makes every run folder refuse to resume.
"""

import hashlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

SEED_BITS = 31
#: Indices from here on are never used by a run. They give fresh seeds to confirm a result with.
FIRST_RESERVED_INDEX = 2**30


def episode_seeds(root: int, indices: ArrayLike) -> NDArray[np.int64]:
    """Returns the seeds of the episodes with these indices, each in [0, 2**31).

    The map from index to seed is a permutation keyed by the root, so seeds never collide, and
    the lists of neighbouring roots are unrelated. Adding, multiplying by an odd number and
    folding the high bits into the low ones are each one-to-one modulo a power of two.
    """
    digest = hashlib.blake2b(f"rlgauge episodes {root}".encode(), digest_size=32).digest()
    keys = np.frombuffer(digest, dtype="<u4").astype(np.uint64).reshape(4, 2)
    mask = np.uint64(2**SEED_BITS - 1)
    values = np.asarray(indices, dtype=np.uint64)
    for offset, factor in keys:
        values = (((values + offset) & mask) * (factor | np.uint64(1))) & mask
        values ^= values >> np.uint64(15)
    return values.astype(np.int64)


def stream_seed(seed: int, name: str) -> int:
    """Returns the 128-bit seed of one named stream of an episode.

    It is unrelated to `seed` itself, which the environment gives to the same kind of generator.
    """
    digest = hashlib.blake2b(f"rlgauge {name} {seed}".encode(), digest_size=16).digest()
    return int.from_bytes(digest, "little")


def stream(seed: int, name: str) -> np.random.Generator:
    """Returns one named random stream of the episode with this seed."""
    return np.random.Generator(np.random.PCG64(stream_seed(seed, name)))

"""What workers ask of the master's half. These travel with the requests of `supervisor.cluster`."""

from typing import Annotated, Literal, get_args

import msgspec

from supervisor.cluster.messages import ClusterMessage

FILTER_SIZE = 1024**2
FILTER_PIECE_SIZE = 64 * 1024
HASH_KEY_SIZE = 32
DIGEST_SIZE = 40  # This gives ten hashes, which suits a filter with half a million users.

GenerationIndex = Annotated[int, msgspec.Meta(ge=0, le=1)]

Switch = Literal["auto", "on", "off"]
SWITCH_POSITIONS: tuple[Switch, ...] = get_args(Switch)


class Remember(ClusterMessage):
    """Adds a user to the current minute's filter."""

    generation: GenerationIndex
    digest: Annotated[bytes, msgspec.Meta(min_length=DIGEST_SIZE, max_length=DIGEST_SIZE)]


class SetSwitch(ClusterMessage):
    """Gives the overload switch's position. None leaves it as it is."""

    position: Switch | None


class LeadMerging(ClusterMessage):
    """Gives whether the caller is the one worker that merges filters with other machines."""


class AdoptKey(ClusterMessage):
    """Gives the generation with this hash key and clock, or None while both are needed for other keys."""

    key: Annotated[bytes, msgspec.Meta(min_length=HASH_KEY_SIZE, max_length=HASH_KEY_SIZE)]
    clock_offset: Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]


class MergeFilter(ClusterMessage):
    generation: GenerationIndex
    minute: int
    start: Annotated[int, msgspec.Meta(ge=0)]
    piece: Annotated[bytes, msgspec.Meta(max_length=FILTER_PIECE_SIZE)]

"""Defines a large body that is sent from where its parts lie, without being joined."""

from dataclasses import dataclass
from typing import TypeAlias

# Under this, joining costs less than handling the parts does.
LARGE_BODY_BYTES = 32 << 10


@dataclass(frozen=True, slots=True)
class Pieces:
    parts: list[bytes | memoryview]
    size: int

    def __len__(self) -> int:
        return self.size


# A Request, whose body may be in pieces.
Outbound: TypeAlias = tuple[str, tuple[tuple[str, str], ...], bytes | Pieces]

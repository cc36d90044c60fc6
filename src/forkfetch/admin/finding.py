"""What one of doctor's checks says."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct, frozen=True):
    """A problem is losing or stranding jobs, or soon will. A warning is a risk that one may choose to run."""

    check: str
    level: Literal["ok", "warning", "problem"]
    message: str

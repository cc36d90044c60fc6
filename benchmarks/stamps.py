"""When each job ran, or was sent: one double a job in shared memory, outside Redis. Zero means not yet."""

import mmap
from pathlib import Path

CELL = 8
BLANK = bytes(CELL)


class Stamps:
    def __init__(self, path: Path, count: int) -> None:
        path.write_bytes(BLANK * count)  # Written out, so that no job pays for allocating a page.
        with path.open("r+b") as file:
            self.memory = mmap.mmap(file.fileno(), 0)
        self.count = count
        self.known = 0

    def leading(self) -> int:
        """How many jobs, from the first on, are stamped. It resumes, so polling takes little from workers."""
        # A stamp ends in its exponent, which is never zero, so a match starts at a blank cell.
        found = self.memory.find(BLANK, self.known * CELL)
        self.known = self.count if found < 0 else found // CELL
        return self.known

    def times(self) -> list[float]:
        with memoryview(self.memory) as view:
            return list(view.cast("d"))

    def clear_all(self) -> None:
        self.memory[:], self.known = BLANK * self.count, 0

    def clear(self, n: int) -> None:
        self.memory[n * CELL : (n + 1) * CELL] = BLANK
        self.known = min(self.known, n)

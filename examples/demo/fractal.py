"""An app that draws the Mandelbrot set, one row of text a job."""

import os
from pathlib import Path

from forkfetch import App

ROWS, COLUMNS, SAMPLES, DEPTH = 21, 78, 12, 500
SHADES = " .:-=+*#%@"

app = App()


def shade(row: int, column: int) -> str:
    total = 0.0
    for sample in range(SAMPLES * SAMPLES):
        x, y = column + sample % SAMPLES / SAMPLES, row + sample // SAMPLES / SAMPLES
        z = c = complex(2.8 * x / COLUMNS - 2.1, 2.3 * y / ROWS - 1.15)
        steps = 0
        while steps < DEPTH and abs(z) < 2:
            z, steps = z * z + c, steps + 1
        total += (steps / DEPTH) ** 0.5
    return SHADES[int(total / SAMPLES**2 * (len(SHADES) - 1))]


@app.job
def draw_row(row: int) -> None:
    with open("starts", "a") as starts:
        starts.write(f"{row} {os.getpid()}\n")
    # A job may be cut short and run again, so its result appears whole or not at all.
    draft = Path(f"{row}.draft")
    draft.write_text("".join(shade(row, column) for column in range(COLUMNS)))
    draft.replace(f"{row}.row")

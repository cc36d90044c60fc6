"""Stands in for your app in the files beside it."""

import time

from forkfetch import App

app = App()


@app.job
def nap(seconds: float) -> None:
    time.sleep(seconds)

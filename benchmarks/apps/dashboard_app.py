"""What keeps the dashboard's pages full."""

import asyncio

from forkfetch import App, Concurrency, Unique

app = App()


@app.job(name="wait", queue="served")
async def wait(number: int) -> None:
    await asyncio.sleep(3600)


@app.job(name="narrow", queue="served", limits=[Concurrency(1, key="tenant")])
async def narrow(tenant: int) -> None:
    await asyncio.sleep(3600)


@app.job(name="answer", queue="served", result_ttl=3600)
async def answer() -> int:
    return 42


@app.job(name="report", queue="tenants", fair_by="tenant", unique=Unique())
def report(tenant: int, number: int) -> None:
    pass


@app.job(name="member", queue="members")
def member(number: int) -> None:
    pass

import uvloop
from chasquimq import Job

from benchmarks.apps.chasquimq_app import send_many, serve
from benchmarks.apps.waiting import AT_ONCE
from benchmarks.apps.waiting.async_work import work
from benchmarks.apps.work import KEEPS_RESULTS

__all__ = ["send_many"]


async def wait(job: Job) -> int | None:
    await work(job.data)
    return job.data if KEEPS_RESULTS else None


if __name__ == "__main__":
    uvloop.run(serve(wait, AT_ONCE))

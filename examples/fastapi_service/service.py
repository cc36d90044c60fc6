from fastapi import FastAPI, HTTPException
from jobs import app, stretch
from pydantic import BaseModel, Field

from forkfetch import EnqueueError
from forkfetch.admin import Admin

api = FastAPI()
admin = Admin()


class Order(BaseModel):
    text: str
    rounds: int = Field(default=500, ge=1, le=10_000)


@api.post("/digests", status_code=202)
async def order_digest(order: Order):
    try:
        handle = await stretch.aenqueue(order.text, order.rounds)
    except EnqueueError:
        raise HTTPException(503, "The job may not have been queued. Try again.") from None
    return {"jid": handle.jid}


@api.get("/digests/{jid}")
def show_digest(jid: str):  # These calls block, and FastAPI runs a plain def on a thread.
    handle = app.handle(jid)
    status = handle.status()
    if status == "unknown":
        raise HTTPException(404)
    if status == "succeeded":
        return {"status": status, "digest": handle.result()}
    if status == "running":
        for running in admin.status().running:
            if running.job.jid == jid and running.progress:
                done, total = running.progress
                return {"status": status, "done": done, "total": total}
    return {"status": status}

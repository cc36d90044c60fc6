"""A program that is its own master: python checksums.py FILE...

It enqueues a job for each file, serves until they are done, and goes on to print their results. Set REDIS_URL first.
"""

import hashlib
import sys
from pathlib import Path

from forkfetch import App, EnqueueError, JobFailed, Master, ResultTimeout

app = App()


@app.job(queue="checksums", result_ttl=600, retries=0)
def checksum(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def main(paths: list[str]) -> int:
    handles = {path: checksum.enqueue(str(Path(path).resolve())) for path in paths}
    Master(app, workers=2, burst=True, log_level="critical").serve()  # Returns when the queue is empty, or on Ctrl-C.
    status = 0
    for path, handle in handles.items():
        try:
            print(f"{handle.result(timeout=0)}  {path}")
        except (JobFailed, ResultTimeout) as error:
            print(f"{path}: {error}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except EnqueueError as error:
        sys.exit(str(error))

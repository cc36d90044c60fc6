import hashlib

from forkfetch import App, current_job

app = App()


@app.job(result_ttl=3600, timeout=600)
def stretch(text: str, rounds: int) -> str:
    """Work that would hold up a web server's event loop."""
    job, digest = current_job(), text.encode()
    for done in range(rounds):
        job.progress(done, rounds)
        digest = hashlib.pbkdf2_hmac("sha256", digest, b"example", 100_000)
    return digest.hex()

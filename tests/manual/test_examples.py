"""The examples, run as their READMEs say. The Django one is in django/."""

import hashlib
import shutil
import sys

import httpx

from harness.servers import free_port
from harness.waiting import wait_for
from tests.support.manual import ROOT


def test_the_fastapi_service_reports_status_progress_and_result(project):
    shutil.copytree(ROOT / "examples" / "fastapi_service", project.folder, dirs_exist_ok=True)
    port = free_port()
    project.spawn(sys.executable, "-m", "uvicorn", "--port", port, "service:api").wait_for_log("Uvicorn running")
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as client:

        def show(jid):
            return client.get(f"/digests/{jid}").json()

        short, long = (client.post("/digests", json={"text": "a", "rounds": n}).json()["jid"] for n in (1, 10_000))
        assert show(short) == {"status": "queued"}
        assert client.get("/digests/nobody").status_code == 404

        master = project.start()
        wait_for(lambda: show(long).get("done"), "progress")
        assert show(long)["total"] == 10_000
        master.kill_tree()
        assert show(short)["digest"] == hashlib.pbkdf2_hmac("sha256", b"a", b"example", 100_000).hex()

        project.server.kill()
        assert client.post("/digests", json={"text": "a"}).status_code == 503


def test_the_script_with_its_own_master_goes_on_after_serving(project):
    (project.folder / "a file").write_text("text")
    done = project.run(sys.executable, ROOT / "examples" / "embedded_master" / "checksums.py", "a file", "missing")
    assert done.stdout == f"{hashlib.sha256(b'text').hexdigest()}  a file\n"
    assert done.stderr.startswith("missing: ")
    assert "FileNotFoundError" in done.stderr
    assert done.returncode == 1

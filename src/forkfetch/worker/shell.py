"""A worker's os.system. The plain one waits in C, where no timeout can be raised, and does not tell the pid."""

import os
import subprocess
import sys


def system(command: str | bytes | os.PathLike[str] | os.PathLike[bytes]) -> int:
    """With a `cwd`, Popen passes on what os.putenv has set, as the plain one does."""
    sys.audit("os.system", command := os.fsencode(command))
    code = subprocess.Popen(command, shell=True, close_fds=False, restore_signals=False, cwd=os.curdir).wait()
    return code << 8 if code >= 0 else -code

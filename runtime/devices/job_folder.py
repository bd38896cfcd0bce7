"""A job's scratch folder, named so that an abandoned job can be told from a running one."""

import hashlib
import os
import platform
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

JOB_NAME = r"job-[0-9a-f]{8}-\d+-[0-9a-f]{8}"  # computer, process and a random part
_COMPUTER = hashlib.sha256(platform.node().encode()).hexdigest()[:8]
_running: set[str] = set()


@contextmanager
def job_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="burstport-") as scratch:
        job = Path(scratch, f"job-{_COMPUTER}-{os.getpid()}-{secrets.token_hex(4)}")
        job.mkdir()
        _running.add(job.name)
        try:
            yield job
        finally:
            _running.remove(job.name)


def is_abandoned(job_name: str) -> bool:
    """Whether this computer started the job, and no process waits for it any longer."""
    _, computer, process, _ = job_name.split("-")
    ended = job_name not in _running if int(process) == os.getpid() else not psutil.pid_exists(int(process))
    return computer == _COMPUTER and ended

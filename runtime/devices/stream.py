"""A job that keeps its artifact loaded on the device, and runs one batch of cases after another."""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from . import protocol
from .device import GRACE_SECONDS, Device
from .plan import Artifact, Plan
from .protocol import Reply
from .replies import explain_failure, read_reply
from .staging import Cases, make_request, staged_job, write_inputs
from .tools import Process

IDLE_SECONDS = 600  # a runner that gets no batch for this long takes its driver to be gone, and ends

Stream = Generator[tuple[Reply, list[list[np.ndarray]]], Cases]


def stream_batches(device: Device, artifact: Artifact, first_batch: Cases, plan: Plan) -> Stream:
    """Yield the reply and outputs of the first batch, and then of each batch that is passed to `send`.

    Only one batch is on either disk at a time. Closing the generator, or any error, stops the runner and removes
    the job.
    """
    request = replace(make_request(device, artifact, first_batch, plan), idle_timeout=IDLE_SECONDS)
    with staged_job(device, artifact, request, first_batch) as job, Process(device.command(job, request)) as runner:
        while runner.wait_for_line(protocol.BATCH_DONE, request.timeout + GRACE_SECONDS):
            device.fetch(job)
            batch = yield read_reply(job, device, request)
            request = replace(request, cases=len(batch))
            write_inputs(job, request, batch)
            (job / protocol.NEXT_BATCH).write_bytes(b"%d\n" % len(batch))
            device.send_files(job, [protocol.INPUTS, protocol.NEXT_BATCH])
        raise explain_failure(device.read_exit(runner.wait(GRACE_SECONDS)), device, request, artifact)

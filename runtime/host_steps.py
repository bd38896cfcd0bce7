"""Moved to pipeline.py."""

from pathlib import Path

from burstport.description import Description

from .pipeline import pipeline_for, record_inputs

__all__ = ["record_inputs", "write_host_steps"]


def write_host_steps(description: Description, folder: Path) -> dict:
    return pipeline_for(description).write_host_steps(folder)

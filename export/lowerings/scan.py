"""The selective scan, unrolled into lanes."""

from burstport.ops.recurrence import recurrence

from ..graph import SCAN
from .rewriting import lowering

scan_lanes = lowering("scan-lanes", SCAN)(recurrence)

"""One self-contained HTML page for any set of bundles and results."""

from .page import write_report

__all__ = ["write_report"]

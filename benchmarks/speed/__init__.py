"""Burstport against stock export and other runtimes: time on this computer, and instructions on ARM."""

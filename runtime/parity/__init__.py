"""Whether a bundle makes the same picture as PyTorch: the cases, the gates, and where it departs."""

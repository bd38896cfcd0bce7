"""Speed comparisons against stock export."""

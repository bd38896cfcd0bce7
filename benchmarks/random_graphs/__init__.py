"""A differential test: random chains of operators, exported and compared with eager PyTorch."""

"""Host steps for RAW bursts: registration, network inputs and finishing. Free of PyTorch."""

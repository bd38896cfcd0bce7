"""Host steps for Live and Motion Photos. Free of PyTorch."""

"""Running and timing a .tflite."""

"""Camera files in, photos out."""

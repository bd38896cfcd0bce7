"""One runner per runtime."""

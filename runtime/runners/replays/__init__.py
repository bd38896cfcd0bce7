"""Our own interpreters of saved artifacts, for runtimes that this computer lacks."""

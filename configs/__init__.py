"""One config file per method."""

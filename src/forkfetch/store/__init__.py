"""Every key name and Redis command. Private."""

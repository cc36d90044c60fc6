"""What a process logs and prints. Private."""

"""What --http serves: probes and metrics, read from the memory that a master shares with its children."""

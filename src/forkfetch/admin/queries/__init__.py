"""What only an operator asks of Redis. Private."""

"""The child that does what falls due with time. Private."""

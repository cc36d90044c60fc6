"""What annotations, codecs and decorators say about a job's arguments and result. Private."""

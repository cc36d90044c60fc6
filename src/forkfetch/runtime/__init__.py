"""What a master and its children share. Private."""

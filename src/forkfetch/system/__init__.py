"""What all the processes need of their host: settings, shared memory and system calls. Private."""

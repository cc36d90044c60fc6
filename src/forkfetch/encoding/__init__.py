"""Jobs, arguments and failures as JSON. Private."""

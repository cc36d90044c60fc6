"""A worker's life, and the outcomes other than plain success. Private."""

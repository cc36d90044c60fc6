"""What users touch. Import it from `forkfetch`: these paths are private."""

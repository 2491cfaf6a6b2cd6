"""What the end-to-end tests and the benchmark share. It drives real commands, as a user would."""

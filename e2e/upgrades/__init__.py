"""The checks that `e2e/upgrade` runs."""

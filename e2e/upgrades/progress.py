"""Tells whoever runs the command how far it has got."""

import time

STARTED = time.monotonic()


def step(text: str) -> None:
    print(f"{time.monotonic() - STARTED:5.0f} s  {text}", flush=True)

"""A peer's time since its process was launched, and when its checkpoints fall."""

import math
import sys
import time
from contextlib import contextmanager

MARKS = (0.04, 0.12, 0.3, 0.6, 1)


class Clock:
    """`allowed` is the time for the whole command. If `cut`, it also ends a fixed number of rounds."""

    def __init__(self, launched, allowed, cut=False):
        self.launched, self.allowed, self.cut = launched, allowed, cut
        self.uncharged = self.last_pause = 0.0
        self._compiling = []
        self._imports = self.spent()
        if jax := sys.modules.get("jax"):
            jax.monitoring.register_event_time_span_listener(self._note)

    def spent(self):
        return time.time() - self.launched - self.uncharged

    def warm(self):
        """Less the imports and JAX's tracing and compilation, whose spans nest."""
        compiling, reached = 0.0, 0.0
        for start, end in sorted(self._compiling):
            compiling += max(end - max(start, reached), 0)
            reached = max(reached, end)
        return self.spent() - self._imports - compiling

    def _note(self, event, start, end, **_):
        if event.startswith("/jax/core/compile/"):
            self._compiling.append((start, end))

    @contextmanager
    def refunded(self):
        """Predictions count for their own checkpoint, and not for later ones."""
        began, compiled = time.time(), len(self._compiling)
        yield
        self.last_pause = time.time() - began
        self.uncharged += self.last_pause
        del self._compiling[compiled:]

    def stretches(self, rounds=None):
        """For each checkpoint, an iterator that gives the share of the training done before each round.

        Training lasts `rounds` rounds, or else for the time allowed, of which start-up may take half at most.
        """
        done, share, begun = 0, 0.0, None

        def until(mark):
            nonlocal done, share, begun
            while share < mark:
                yield share
                done, begun = done + 1, begun or self.spent()
                by_time = (self.spent() - begun) / max(self.allowed - begun, self.allowed / 2)
                share = max(done / rounds, self.cut * by_time) if rounds else by_time

        return (until(mark) for mark in MARKS if share < mark)


def decayed(rate, share):
    return rate * (0.005 + 0.995 * math.cos(math.pi * share / 2) ** 2)

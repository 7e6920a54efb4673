"""Rates from counters."""


class Rate:
    """Turns one counter's samples into a rate. Keep one in `workload.data`."""

    def __init__(self) -> None:
        self._previous: tuple[float, float] | None = None
        self._rate: float | None = None

    def update(self, time: float, value: float | None) -> float | None:
        """Takes a sample, and gives the growth per second since the one before.

        There is none after a missing sample or a reset. A slow source's sample may be given again, and keeps its rate.
        """
        before, now = self._previous, None if value is None else (time, value)
        if now != before:
            self._previous, self._rate = now, None
            if before and now and now[0] > before[0] and now[1] >= before[1]:
                self._rate = (now[1] - before[1]) / (now[0] - before[0])
        return self._rate

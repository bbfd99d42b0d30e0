"""The tracker's time, which is counted in typical steps from one run of the detector to the next."""

from openknn import archive
from openknn.tracking.frames import as_step

LONGEST_PERIOD = 128  # frames

_FRAMES_AVERAGED = 50
_GAPS_KEPT = 6
_LONGEST_STEP = 1e6


class Clock:
    """Learns the typical `dt`, and whether the detector runs only on every Nth frame.

    An empty frame on which the detector was not due says nothing, so its time is saved up for the next run.
    """

    def __init__(self) -> None:
        self.step = 1.0  # in the caller's unit
        self._frame, self._frames = 1.0, 0  # the typical dt, and how many it is drawn from
        self._gaps: list[int] = []  # the latest numbers of frames from one that had detections to the next
        self._gap = 0
        self._saved, self._saved_frames = 0.0, 0

    @property
    def ahead(self) -> float:
        """The steps since the detector last ran."""
        return min(self._saved / self.step, _LONGEST_STEP)

    def tick(self, dt: float, is_empty: bool) -> tuple[float, float] | None:
        """If the detector ran: the steps since its last run, and the factor by which a step has changed."""
        if dt > 0:
            self._frames = min(self._frames + 1, _FRAMES_AVERAGED)
            if self._frames == 1:
                self._frame = self.step = dt
            # A geometric mean, which one long pause hardly moves.
            self._frame *= min(max(dt / self._frame, 0.01), 100) ** (1 / self._frames)
            self._gap += 1
            self._saved += dt
            self._saved_frames += 1
        if self._gap and not is_empty:
            self._gaps = [*self._gaps[1 - _GAPS_KEPT :], self._gap]
            self._gap = 0
        period = self._period()
        if not is_empty or period == 1:
            frames, time = self._saved_frames, self._saved
        elif self._saved_frames >= 2 * period - 1:  # a run may come late, so wait until the next is due
            frames, time = period, self._saved * period / self._saved_frames
        else:
            return None
        self._saved -= time
        self._saved_frames -= frames
        stretch = self._frame * period / self.step
        self.step = self._frame * period
        return min(time / self.step, _LONGEST_STEP), stretch

    def _period(self) -> int:
        """The shortest gap, if half of all are near it. Objects that come and go leave uneven gaps."""
        period = min(self._gaps) if self._gaps else self._gap + 1
        if period == 1 or period > LONGEST_PERIOD + (not self._gaps):
            return 1
        return period if 2 * sum(gap < 1.7 * period for gap in self._gaps) >= len(self._gaps) else 1

    def state(self) -> archive.State:
        return {
            "step": self.step,
            "frame": [self._frame, self._frames],
            "gaps": [*self._gaps, self._gap],
            "saved": [self._saved, self._saved_frames],
        }

    def restore(self, state: archive.State) -> None:
        self.step = float(state["step"])
        self._frame, self._frames = as_step(state["frame"][0]), int(state["frame"][1])
        *self._gaps, self._gap = map(int, state["gaps"])
        self._saved, self._saved_frames = float(state["saved"][0]), int(state["saved"][1])
        counts = self._frames, self._gap, self._saved, self._saved_frames
        if not (min(self.step, self._frame, *self._gaps) > 0 and min(counts) >= 0):
            raise ValueError("the time step is out of range")

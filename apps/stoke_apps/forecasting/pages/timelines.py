"""The small chart beside each row of a page. A page has hundreds, so each is a few lines of SVG. No name is in one."""

from collections.abc import Mapping

import numpy as np
from markupsafe import Markup

from stoke_apps.forecasting.counts.smoothing import PERIODS_SHOWN, Tally
from stoke_apps.forecasting.event_log import EventLog
from stoke_apps.forecasting.words import number
from stoke_common.arrays import Doubles, Ints

_WIDTH = 320
_HEIGHT = 34  # The dates go below.


class Timelines:
    """These charts share one axis of time, which ends with the period after the cut."""

    def __init__(self, events: EventLog, tally: Tally, cut: int) -> None:
        cuts = [cut - back * tally.period for back in range(PERIODS_SHOWN, 0, -1)]
        self.earlier_cuts = [before for before in cuts if before + tally.period >= tally.history.first]
        self._first = self.earlier_cuts[0] + 1
        self._steps = (len(self.earlier_cuts) + 1) * tally.period
        self._slot = _WIDTH / (len(self.earlier_cuts) + 1)
        self._dates = Markup('<text y="45">{}</text><text x="{}" y="45" text-anchor="end">{}</text>').format(
            events.label(self._first), _WIDTH, events.span(cut, tally.period)["to"]
        )

    def _svg(self, shapes: str) -> Markup:
        return Markup(f'<svg viewBox="0 0 {_WIDTH} 47" aria-hidden="true">{shapes}{self._dates}</svg>')

    def _coming(self, top: float, height: float) -> str:
        box = f'x="{_WIDTH - self._slot:.0f}" y="{top:.0f}" width="{self._slot:.0f}" height="{height:.0f}"'
        return f'<rect class="coming" {box}/>'

    def ticks(self, lanes: Mapping[str, Ints]) -> Markup:
        """Draw a tick at each step of three kinds of fact. `lanes` names each by its class in the page's style."""
        shapes = f'<path class="lanes" d="M0 6H{_WIDTH}M0 17H{_WIDTH}M0 28H{_WIDTH}"/>' + self._coming(0, _HEIGHT)
        for lane, (kind, steps) in enumerate(lanes.items()):
            shown = steps[steps >= self._first] - self._first
            places = np.unique(((shown + 0.5) / self._steps * _WIDTH).astype(int))
            if len(places):
                strokes = "".join(f"M{x} {2 + 11 * lane}v8" for x in places)
                shapes += f'<path class="{kind}" d="{strokes}"/>'
        return self._svg(shapes)

    def bars(self, earlier: Doubles, low: float, high: float, seen: float | None) -> Markup:
        """Return a bar for each of `earlier_cuts`, the interval, and what was seen, with their scale."""
        values = [*earlier, low, high, seen or 0, 0]
        most = max(values)
        reach = (max(values) - min(values)) or 1

        def y(value: float) -> float:
            return 5 + (most - value) / reach * (_HEIGHT - 7)

        bars = (
            f"M{(at + 0.5) * self._slot:.0f} {y(0):.0f}V{y(value):.0f}" for at, value in enumerate(earlier) if value
        )
        shapes = f'<path class="lanes" d="M0 {y(0):.0f}H{_WIDTH}"/><path class="past bars" d="{"".join(bars)}"/>'
        shapes += self._coming(y(high), max(1, y(low) - y(high)))
        if seen is not None:  # a bar in front of the interval, with a mark at its end that shows where it is 0 too
            x = _WIDTH - self._slot / 2
            shapes += f'<path class="seen bar" d="M{x:.0f} {y(0):.0f}V{y(seen):.0f}"/>'
            shapes += f'<circle class="seen" cx="{x:.0f}" cy="{y(seen):.0f}" r="4.5"/>'
        scale = f"scale: {number(float(min(values)))} to {number(float(most))}"
        return self._svg(
            shapes + f'<text class="scale" x="{_WIDTH / 2:.0f}" y="45" text-anchor="middle">{scale}</text>'
        )

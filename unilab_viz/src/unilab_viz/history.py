"""The frames seen so far, and a place in one world's episode."""

from collections import deque

from unilab_viz.frames import Frame

_REMEMBERED_BYTES = 300e6
_OVERHEAD_BYTES = 10_000


class History:
    """The oldest frames are forgotten first."""

    def __init__(self, first: Frame, world: int) -> None:
        room = max(int(_REMEMBERED_BYTES / (first.nbytes + _OVERHEAD_BYTES)), 2)
        self._frames, self.world = deque([first], room), world
        self.episode = deque([first])
        """One frame for each remembered step of the world's latest episode."""
        self.looking_at: int | None = None
        """The step being looked back at, if it is not the latest."""

    @property
    def latest(self) -> Frame:
        return self._frames[-1]

    @property
    def full(self) -> bool:
        return len(self._frames) == self._frames.maxlen

    @property
    def steps(self) -> range:
        """Those of `episode`."""
        return range(self.episode[0].step(self.world), self.latest.step(self.world) + 1)

    @property
    def step(self) -> int:
        return self.steps[-1] if self.looking_at is None else self.looking_at

    @property
    def shown(self) -> Frame:
        """While a world is held at its end the others go on, so `latest` may be past `episode`."""
        return self.latest if self.looking_at is None else self.episode[self.step - self.steps[0]]

    def add(self, frame: Frame) -> None:
        forgotten = self._frames[0] if self.full else None
        self._frames.append(frame)
        self._extend_episode(frame)
        if self.episode[0] is forgotten and len(self.episode) > 1:
            self.episode.popleft()

    def choose(self, world: int) -> None:
        self.world, self.looking_at, self.episode = world, None, deque([self._frames[0]])
        for frame in self._frames:
            self._extend_episode(frame)

    def look_at(self, step: int) -> None:
        """Or at the nearest step that is remembered."""
        step = max(step, self.steps[0])
        self.looking_at = step if step < self.steps[-1] else None

    def _extend_episode(self, frame: Frame) -> None:
        step, last = frame.step(self.world), self.episode[-1].step(self.world)
        if step < last:
            self.episode.clear()
        if step != last:
            self.episode.append(frame)

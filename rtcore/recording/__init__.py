"""An episode afterwards, as arrays and pictures."""

from rtcore.recording.loading import Recording, load_episode

__all__ = ["Recording", "load_episode"]

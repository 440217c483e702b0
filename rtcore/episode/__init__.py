"""An episode as it happens: its file, its video and its summary."""

from rtcore.episode.reader import read_episode

__all__ = ["read_episode"]

"""Where the pickles of version 0.1 look for ChannelError."""

from .._ops.convert import ChannelError

__all__ = ["ChannelError"]

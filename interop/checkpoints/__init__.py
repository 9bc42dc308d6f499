"""Models as they are published: open one in any common format, read its weights in any framework, and save it."""

from .. import _pickling as _names
from ._checkpoint import Checkpoint
from ._opening import open
from ._records import rebuild as _rebuild
from ._saving import save
from ._weight import Weight

__all__ = ["Checkpoint", "Weight", "open", "save"]

_names.publish(__name__, [Checkpoint, Weight, open, save, _rebuild])
_rebuild.__qualname__ = "_rebuild"

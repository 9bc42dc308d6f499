"""Models as they are published: open one in any common format, read its weights in any framework, and save it.

`open` returns a `Checkpoint`, which maps names to `Weight`s that are read and decoded only when they are used. `save`
writes a Checkpoint, or any mapping of arrays, as a folder that transformers loads, and can quantise it on the way.
"""

from .. import _pickling as _names
from ._checkpoint import Checkpoint
from ._opening import open
from ._picklable import rebuild as _rebuild
from ._saving import save
from ._weight import Weight

__all__ = ["Checkpoint", "Weight", "open", "save"]

# Pickles name these as members of this package, so that the private modules are free to move.
_names.publish(__name__, [Checkpoint, Weight, open, save, _rebuild])
_rebuild.__qualname__ = "_rebuild"

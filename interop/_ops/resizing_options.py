"""`Resize`: the options of resizing."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from functools import lru_cache
from typing import Any, SupportsIndex, TypeAlias

from .._array.arguments import as_integer, as_integers
from .._plan.resizing import find_geometry

Sizes: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

METHODS = ("nearest", "box", "bilinear", "bicubic", "lanczos")  # in the order of the Cython enum Method
_MATCHES = ("pillow", "opencv")
_DEFAULTS = {"crop": None, "letterbox": None, "method": "bilinear", "match": "pillow"}


# The constructor is written out because it takes more types, such as lists and NumPy integers, than the fields hold.
@dataclass(frozen=True, init=False)
class Resize:
    """How `convert`, `stack` and `to_cuda_buffer` resize images. Pass one as their `resize` option.

    The resize comes before their other options. No side may be over 2**20 pixels. A Resize is a frozen dataclass, so it
    is immutable, hashable and picklable, and each argument is also an attribute.

    Args:
        size: `(height, width)`; or one number for the shorter side, which keeps the aspect ratio.
        crop: The part of the resized image to keep. One number or `(height, width)` keeps the centre, and
            `(top, left, height, width)` any other part. It must fit.
        letterbox: Fit the image inside `size` with its aspect ratio kept, and fill the rest with this pixel value: one
            integer, or one for each channel. One number as `size` then means a square. It excludes `crop`.
        method: "nearest", "box", "bilinear", "bicubic" or "lanczos". "nearest" takes any dtype, and the others uint8.
        match: Whose bytes to reproduce: "pillow" for Pillow 13's, or "opencv" for those of OpenCV's `INTER_LINEAR` on
            x86-64, which needs the method "bilinear".

    Example:
        >>> photo = np.zeros((375, 500, 3), np.uint8)
        >>> interop.convert(photo, resize=interop.Resize(256)).shape
        (256, 341, 3)
        >>> interop.convert(photo, resize=interop.Resize(256, crop=224)).shape
        (224, 224, 3)
    """

    size: int | tuple[int, int]
    _: KW_ONLY
    crop: int | tuple[int, ...] | None
    letterbox: int | tuple[int, ...] | None
    method: str
    match: str

    def __init__(
        self,
        size: Sizes,
        *,
        crop: Sizes | None = None,
        letterbox: Sizes | None = None,
        method: str = "bilinear",
        match: str = "pillow",
    ) -> None:
        if match not in _MATCHES:
            raise ValueError(f"match must be 'pillow' or 'opencv', got {match!r}")
        methods = METHODS if match == "pillow" else ("bilinear",)
        if method not in methods:
            raise ValueError(f"with match={match!r}, method must be {' or '.join(map(repr, methods))}, got {method!r}")
        if crop is not None and letterbox is not None:
            raise ValueError("crop and letterbox exclude each other; give one of them")
        object.__setattr__(self, "size", _read_numbers(size, "size", least=1, lengths=(2,)))
        object.__setattr__(self, "crop", None if crop is None else _read_crop(crop))
        object.__setattr__(self, "letterbox", None if letterbox is None else _read_letterbox(letterbox, method))
        # Keep our own strings, since the arguments may only equal them, as the members of an enum do.
        object.__setattr__(self, "method", METHODS[METHODS.index(method)])
        object.__setattr__(self, "match", _MATCHES[_MATCHES.index(match)])
        if isinstance(self.size, tuple):
            find_geometry(self, 1, 1)  # A size that is too large, or a crop that cannot fit, is known without an image.

    def geometry(self, height: SupportsIndex, width: SupportsIndex) -> tuple[int, int, int, int]:
        """Return the size that an image has once resized, and where it then lies in the result.

        Use it to map boxes or points between the source and the result.

        Args:
            height, width: The size of the source image.

        Returns:
            `(resized_height, resized_width, top, left)`. The size is that before any crop or letterbox. `top` and
            `left` give the image's corner in the result: positive inside a letterbox, and negative under a crop.

        Example:
            >>> interop.Resize(640, letterbox=114).geometry(1080, 1920)
            (360, 640, 140, 0)
        """
        found = find_geometry(self, as_integer(height, "height", least=1), as_integer(width, "width", least=1))
        (resized_height, resized_width), (top, left) = found["resized"], found["corner"]
        return resized_height, resized_width, top, left

    def __getstate__(self) -> dict[str, Any]:
        """Return the stored form, which is the constructor's arguments by name."""
        return {field.name: getattr(self, field.name) for field in fields(Resize)}

    def __setstate__(self, options: dict[str, Any]) -> None:
        """Load through the constructor, since the compiled code relies on its checks."""
        Resize.__init__(self, **options)

    def __repr__(self) -> str:
        """Return the call that makes this Resize, without the options that have their defaults."""
        changed = [name for name, default in _DEFAULTS.items() if getattr(self, name) != default]
        arguments = [str(self.size), *(f"{name}={getattr(self, name)!r}" for name in changed)]
        return f"Resize({', '.join(arguments)})"


ResizeLike: TypeAlias = Resize | Sequence[SupportsIndex]


_resize_to = lru_cache(256)(Resize)  # Checking a Resize takes as long as resizing a small image.


def as_resize(resize: Any) -> Resize:
    """Return the `resize` argument, which is a Resize or `(height, width)`, as a Resize."""
    if isinstance(resize, Resize):
        return resize
    if type(resize) is tuple and len(resize) == 2 and type(resize[0]) is type(resize[1]) is int:
        return _resize_to(resize)
    if isinstance(resize, str) or not hasattr(resize, "__len__"):
        raise TypeError(
            f"resize must be an interop.Resize or (height, width), got {resize!r}; Resize(n) sets the shorter side"
        )
    return Resize(resize)


def _read_crop(given: Sizes) -> int | tuple[int, ...]:
    """Check the `crop` argument, and return it as Python integers."""
    crop = _read_numbers(given, "crop", least=0, lengths=(2, 4))
    if (crop if isinstance(crop, int) else min(crop[-2:])) < 1:
        raise ValueError(f"crop is {crop}, but its height and width must be at least 1")
    return crop


def _read_letterbox(given: Sizes, method: str) -> int | tuple[int, ...]:
    """Check the `letterbox` argument, and return it as Python integers."""
    # "nearest" takes any dtype, and whether that holds the fill is known only with the image.
    lowest, highest = (-(2**63), 2**63 - 1) if method == "nearest" else (0, 255)
    fill = _read_numbers(given, "letterbox", least=lowest, lengths=None)
    if max(as_integers(fill, "letterbox")) > highest:
        raise ValueError(f"letterbox is {fill}, but must be a source value, from {lowest} to {highest}")
    return fill


def _read_numbers(given: Any, name: str, *, least: int, lengths: tuple[int, ...] | None) -> int | tuple[int, ...]:
    """Return one number as an int, or a sequence as a tuple of ints. `lengths` are those allowed, or None for any."""
    if isinstance(given, bool):
        raise TypeError(f"{name} takes numbers, and is not a switch; got {given}")
    numbers = as_integers(given, name, least=least)
    is_sequence = given.ndim if hasattr(given, "ndim") else hasattr(given, "__iter__")  # An array may have rank 0.
    if not is_sequence:
        return numbers[0]
    if not numbers or (lengths and len(numbers) not in lengths):
        wanted = " or ".join(map(str, lengths or ("several",)))
        raise ValueError(f"{name} must be one number or {wanted} of them, got {numbers}")
    return numbers

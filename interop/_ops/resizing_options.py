"""`Resize`: the options of resizing, and the geometry that they give."""

from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

from .._array.arguments import as_integer, as_integers

Sizes: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

METHODS = ("nearest", "box", "bilinear", "bicubic", "lanczos")  # in the order of Method
_LARGEST_SIDE = 2**20  # so that the tables of weights stay small, and quick to make
_NAMES = ("size", "crop", "letterbox", "method", "match")


class Resize:
    """How `convert`, `stack` and `to_cuda_buffer` resize images, before their other options apply.

    `size` is `(height, width)`, or a number for the shorter side. `crop` then keeps the centre, of one number's size or
    of `(height, width)`; or it is `(top, left, height, width)`. `letterbox` instead keeps the aspect ratio inside
    `size`, and fills the rest with that source value: a number, or one for each channel.

    `match="pillow"` gives Pillow 13's bytes, with `method` "nearest", "box", "bilinear", "bicubic" or "lanczos".
    `match="opencv"` gives those of OpenCV's `INTER_LINEAR` on x86-64. "nearest" takes any dtype, and the others uint8.
    No side may be over 2**20 pixels. A Resize is immutable, hashable and picklable.
    """

    __slots__ = ("_options",)

    def __init__(
        self,
        size: Sizes,
        *,
        crop: Sizes | None = None,
        letterbox: Sizes | None = None,
        method: str = "bilinear",
        match: str = "pillow",
    ) -> None:
        if match not in ("pillow", "opencv"):
            raise ValueError(f"match must be 'pillow' or 'opencv', got {match!r}")
        if method not in (methods := METHODS if match == "pillow" else ("bilinear",)):
            raise ValueError(f"with match={match!r}, method must be {' or '.join(map(repr, methods))}, got {method!r}")
        if crop is not None and letterbox is not None:
            raise ValueError("crop and letterbox exclude each other; give one of them")
        sides, kept = _numbers(size, "size", 1, (2,)), _numbers(crop, "crop", 0, (2, 4))
        if kept is not None and min(_as_pair(kept)) < 1:
            raise ValueError(f"crop is {kept}, but its height and width must be at least 1")
        # Whether another dtype holds the fill is known only with the image.
        lowest, highest = (-(2**63), 2**63 - 1) if method == "nearest" else (0, 255)
        fill = _numbers(letterbox, "letterbox", lowest, None)
        if fill is not None and max(as_integers(fill, "letterbox")) > highest:
            raise ValueError(f"letterbox is {fill}, but must be a source value, from {lowest} to {highest}")
        self._options: tuple[Any, ...] = sides, kept, fill, method, match
        if isinstance(sides, tuple):
            self.geometry(1, 1)  # whether the crop fits is known already

    @property
    def size(self) -> int | tuple[int, int]:
        """As given."""
        return self._options[0]  # type: ignore[no-any-return]

    @property
    def crop(self) -> int | tuple[int, ...] | None:
        """As given."""
        return self._options[1]  # type: ignore[no-any-return]

    @property
    def letterbox(self) -> int | tuple[int, ...] | None:
        """As given."""
        return self._options[2]  # type: ignore[no-any-return]

    @property
    def method(self) -> str:
        """As given."""
        return str(self._options[3])

    @property
    def match(self) -> str:
        """As given."""
        return str(self._options[4])

    def geometry(self, height: SupportsIndex, width: SupportsIndex) -> tuple[int, int, int, int]:
        """`(resized_height, resized_width, top, left)` for an image of this size: its size once resized, and where its
        corner lies in the result, which under a crop is at negative offsets.
        """
        return self._place(as_integer(height, "height", least=1), as_integer(width, "width", least=1))[:4]

    def _place(self, height: int, width: int) -> tuple[int, int, int, int, int, int]:
        """The geometry, and then the result's height and width."""
        size, crop, letterbox = self._options[:3]
        if letterbox is not None:
            room = _as_pair(size)
            ratio = min(room[0] / height, room[1] / width)
            resized = max(round(height * ratio), 1), max(round(width * ratio), 1)
        elif isinstance(size, int):
            resized = (size * height // width, size) if width <= height else (size, size * width // height)
        else:
            resized = size
        if max(height, width, *resized, *_as_pair(size)) > _LARGEST_SIDE:
            raise ValueError(
                f"resizing {(height, width)} to size {size} needs a side of over {_LARGEST_SIDE} pixels, the limit"
            )
        if letterbox is not None:
            return (*resized, (room[0] - resized[0]) // 2, (room[1] - resized[1]) // 2, *room)
        kept = resized if crop is None else _as_pair(crop)
        if isinstance(crop, tuple) and len(crop) == 4:
            top, left = crop[:2]
        else:
            top, left = round((resized[0] - kept[0]) / 2), round((resized[1] - kept[1]) / 2)
        if not (0 <= top <= resized[0] - kept[0] and 0 <= left <= resized[1] - kept[1]):
            raise ValueError(f"crop {crop} does not fit the image, whose size once resized is {resized}")
        return (*resized, -top, -left, *kept)

    def __eq__(self, other: object) -> bool:
        return self._options == other._options if isinstance(other, Resize) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._options)

    def __getstate__(self) -> dict[str, Any]:
        return dict(zip(_NAMES, self._options, strict=True))

    def __setstate__(self, options: dict[str, Any]) -> None:
        Resize.__init__(self, **options)

    def __repr__(self) -> str:
        defaults = None, None, "bilinear", "pillow"
        given = zip(_NAMES[1:], self._options[1:], defaults, strict=True)
        return f"Resize({self.size}{''.join(f', {name}={value!r}' for name, value, usual in given if value != usual)})"


ResizeLike: TypeAlias = Resize | Sequence[SupportsIndex]


def as_resize(resize: Any) -> Resize:
    if isinstance(resize, Resize):
        return resize
    if isinstance(resize, str) or not hasattr(resize, "__len__"):
        raise TypeError(
            f"resize must be an interop.Resize or (height, width), got {resize!r}; Resize(n) sets the shorter side"
        )
    return Resize(resize)


def _numbers(given: Any, name: str, least: int, lengths: tuple[int, ...] | None) -> int | tuple[int, ...] | None:
    if given is None and name != "size":
        return None
    if isinstance(given, bool):
        raise TypeError(f"{name} takes numbers, and is no switch; got {given}")
    numbers = as_integers(given, name, least=least)
    if not getattr(given, "ndim", hasattr(given, "__iter__")):
        return numbers[0]
    if not numbers or (lengths and len(numbers) not in lengths):
        wanted = " or ".join(map(str, lengths or ("several",)))
        raise ValueError(f"{name} must be one number or {wanted} of them, got {numbers}")
    return numbers


def _as_pair(sides: int | tuple[int, ...]) -> tuple[int, int]:
    return (sides, sides) if isinstance(sides, int) else (sides[-2], sides[-1])

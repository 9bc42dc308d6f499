from typing import Any, TypedDict, type_check_only

@type_check_only
class Geometry(TypedDict):
    resized: list[int]
    corner: list[int]
    result: list[int]
    is_vertical_first: bool

def find_geometry(resize: Any, height: int, width: int) -> Geometry: ...

"""Nests of mappings, lists, tuples and dataclasses: taken apart into leaves, and rebuilt with the same types."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Mapping


cdef extern from "Python.h":
    int Py_EnterRecursiveCall(const char* where) except *
    void Py_LeaveRecursiveCall()

cdef enum:
    NO_NEST
    MAPPING
    SEQUENCE
    DATACLASS
    MAX_KNOWN_TYPES = 256

cdef dict kinds = {}


cdef int kind_of(object x) except -1:
    cls = type(x)
    found = kinds.get(cls)
    if found is None:
        if len(kinds) >= MAX_KNOWN_TYPES:
            kinds.clear()
        found = kinds[cls] = (
            MAPPING if issubclass(cls, Mapping) else SEQUENCE if issubclass(cls, (list, tuple))
            else DATACLASS if dataclasses.is_dataclass(cls) and not is_array_class(cls) else NO_NEST
        )
    return found


cdef bint is_array_class(object cls) except -1:
    return any([hasattr(cls, name) for name in ("__dlpack__", "__array__", "__array_interface__")])


def is_nest(x):
    return kind_of(x) != NO_NEST


cdef Nest take_apart(object x, list leaves, list enclosing):
    """Appends the leaves of `x`. None if it is no nest."""
    cdef int kind = kind_of(x)
    if kind == NO_NEST:
        return None
    for outer in enclosing:
        if outer is x:
            raise ValueError(f"x is a nest in which a {type(x).__name__} holds itself")
    cdef Nest nest = Nest.__new__(Nest)
    nest.container, nest.kind = x, kind
    if kind == MAPPING:
        nest.keys, nest.children = list(x.keys()), list(x.values())
    elif kind == SEQUENCE:
        nest.children = list(x)
    else:
        nest.keys = [field.name for field in dataclasses.fields(x) if hasattr(x, field.name)]
        nest.children = [getattr(x, name) for name in nest.keys]
    cdef Py_ssize_t index
    enclosing.append(x)
    Py_EnterRecursiveCall(" in a nest")
    try:
        for index in range(len(nest.children)):
            inner = take_apart(nest.children[index], leaves, enclosing)
            if inner is None:
                leaves.append(nest.children[index])
            nest.children[index] = len(leaves) - 1 if inner is None else inner
    finally:
        Py_LeaveRecursiveCall()
    enclosing.pop()
    return nest


cdef class Nest:
    cdef object rebuilt(self, list leaves):
        values = [(<Nest>child).rebuilt(leaves) if type(child) is Nest else leaves[child] for child in self.children]
        if self.kind == MAPPING:
            return like_mapping(self.container, dict(zip(self.keys, values)))
        if self.kind == SEQUENCE:
            return like_sequence(self.container, values)
        twin = copy.copy(self.container)  # its __init__ may check or derive fields
        for name, value in zip(self.keys, values):
            object.__setattr__(twin, name, value)
        return twin

    cdef str path_to(self, Py_ssize_t leaf):
        """As Python would spell it; None if the leaf is not here."""
        for index, child in enumerate(self.children):
            rest = (<Nest>child).path_to(leaf) if type(child) is Nest else "" if child == leaf else None
            if rest is not None:
                names = getattr(self.container, "_fields", None) if self.kind == SEQUENCE else None
                if self.kind == DATACLASS or names:
                    return f".{(names or self.keys)[index]}{rest}"
                return f"[{index if self.keys is None else self.keys[index]!r}]{rest}"
        return None


cdef object like_mapping(object original, dict items):
    if type(original) is dict:
        return items
    try:
        if isinstance(original, (dict, UserDict)):
            twin = copy.copy(original)  # keeps a default factory, and a state_dict's `_metadata`
            for key, value in items.items():
                twin[key] = value
            return twin
    except TypeError:  # it is frozen
        pass
    try:
        twin = type(original)(items)
        if list(twin) == list(items):
            return twin
    except Exception:
        pass
    return items  # the mapping stands for a file, as NumPy's NpzFile does


cdef object like_sequence(object original, list values):
    if type(original) is list:
        return values
    if isinstance(original, list):
        twin = copy.copy(original)
        twin[:] = values
        return twin
    if all([new is old for new, old in zip(values, original)]):
        return original
    return type(original)._make(values) if hasattr(original, "_make") else type(original)(values)

"""`collate`: from samples to a batch on a device. Each field is one stack, and the small ones share a transfer.

The samples are turned inside out, into one tree whose leaves, the *fields*, hold a value for each sample. The first
sample gives the structure. Plain dicts, lists and tuples are read here, and all else by `samples.py` and `tables.py`.
"""
cimport cython
cimport numpy as cnp

from .._array.dtype cimport BOOL, INT, UINT, DType, as_dtype, is_quantized
from .._array.tensor cimport Tensor, nbytes_of
from .._exchange.devices cimport backend_of
from .._exchange.handover cimport wrap_new
from .._exchange.interface cimport ON_HOST, TENSORS, WORKING, Target
from .._exchange.reading cimport has_own_reader, target_named
from .._ops.convert cimport Options, options_of_field
from .._ops.operands cimport open_result, result_for
from .numbers cimport Survey, count_items, is_empty_of_objects, is_python_number, start_survey, survey_numbers
from .stack cimport Batch, Members, plan_batch, read_members

from collections.abc import Mapping, Set, Sized

from .._nests.containers import container_kind
from .._nests.fields import CONVERT_OPTIONS, check_fields, match_fields
from .._nests.narrowing import casts_for
from .._nests.to import move, to_like
from . import samples as sample_parts
from . import tables

cnp.import_array()


cdef enum:
    MAX_DEPTH = 200
    SHARES_A_TRANSFER = 64 * 1024  # A field of up to this many bytes is stacked on the host, and uploaded with others.

cdef dict OPTIONS = dict.fromkeys((*CONVERT_OPTIONS, "pad", "pad_side", "shape", "max_length", "pad_multiple", "mask"))
cdef dict NO_OPTIONS = {}


@cython.final
@cython.internal
cdef class Branch:
    """One container of the batch."""

    cdef object first  # the first sample's
    cdef object container  # its Container; None for a plain dict, list or tuple
    cdef object keys
    cdef list children  # a Branch or a Field for each key
    cdef dict masks  # the Field of each entry that is added, by its name; or None
    cdef str suffix  # how Python reaches it from a sample

    cdef object rebuilt(self):
        """Return the container with the results of its fields in it."""
        cdef list items = [result_of(child) for child in self.children]
        if self.container is not None:
            batch = sample_parts.rebuilt(self.container, items, f"samples[0]{self.suffix}")
        elif type(self.first) is dict:
            batch = {key: items[index] for index, key in enumerate(self.keys)}
        else:
            batch = items if type(self.first) is list else tuple(items)
        if self.masks is not None:
            for name, mask in self.masks.items():
                batch[name] = (<Field>mask).result
        return batch


@cython.final
@cython.internal
cdef class Field:
    """One leaf of the batch."""

    cdef object values  # a list, or any form that `tables` gives a column
    cdef tuple path
    cdef str prefix, suffix  # Errors put a sample's index between these.
    cdef bint holds_arrays  # It is stacked. Otherwise it becomes a list.
    cdef Batch batch
    cdef Field mask  # the entry that is added beside it, or None
    cdef object result

    cdef str name(self):
        return f"{self.prefix}[0]{self.suffix}"

    cdef int plan(self, dict given, Target target, dict casts, DType float_dtype) except -1:
        """Read the values and check them against the field's options. The other arguments are the call's."""
        if not self.holds_arrays:
            self.result = sample_parts.as_list(self.values, self.prefix, self.suffix)
            if given:
                kind = type(self.values[0]).__name__
                raise TypeError(f"{self.name()} is a {kind}, so its field becomes a list, and takes no options")
            return 0
        cdef Members members
        dtype, max_length = given.get("dtype"), given.get("max_length")
        cdef Options options = options_of_field(given)
        cdef bint is_cast = dtype is not None or casts is not None
        try:
            members = read_members(self.values, self.prefix, self.suffix, max_length, is_cast, options.resize)
        except TypeError:
            if type(self.values) is not list:
                raise
            sample_parts.check_present(self.values, self.prefix, self.suffix)
            if not sample_parts.holds_no_numbers(self.values[0]):
                sample_parts.check_no_text(self.values, self.prefix, self.suffix)
                raise
            self.holds_arrays = False
        if not self.holds_arrays:
            return self.plan(given, target, casts, float_dtype)
        if dtype is None:
            dtype = default_dtype(members, options, target, casts, float_dtype)
        self.batch = plan_batch(
            members, dtype, options, given.get("pad"), given.get("pad_side", "right"), given.get("shape"), max_length,
            given.get("pad_multiple"),
        )
        if "dtype" in given:
            target.check_dtype(self.batch.entry.dtype, self.name())
            if None is options.subtract is options.scale and not options.saturate:
                members.check_integers_fit(self.batch.entry.dtype)
        return 0

    cdef int add_mask(self, Branch parent, dict given) except -1:
        """Give `parent` the new entry that the `mask` option names, once the field has been planned."""
        name = given["mask"]
        if not isinstance(name, str):
            raise TypeError(f"mask must be the name of the new entry, such as 'attention_mask', got {name!r}")
        if given.get("pad") is None:
            raise ValueError(f"mask is {name!r}, but {self.name()} is not padded; give that field pad=value too")
        if parent is None or not (type(parent.first) is dict or sample_parts.takes_entries(parent.container)):
            raise TypeError(f"mask adds an entry beside {self.name()}, so that must be in a mapping; put it in a dict")
        if parent.masks is None:
            parent.masks = {}
        if name in parent.keys or name in parent.masks:
            raise ValueError(
                f"mask is {name!r}, but there is an entry of that name beside {self.name()} already; "
                "choose another name, or leave mask out and give that entry its own pad"
            )
        parent.masks[name] = self.mask = Field.__new__(Field)
        self.mask.result = self.batch.mask()
        return 0

    cdef int write(self, Target maker, object target, object device, list uploads) except -1:
        """Make the result and any mask. Those that are left on the host for one transfer are added to `uploads`."""
        cdef Members members = self.batch.members
        cdef bint is_on_host = backend_of(members.model, None).is_synchronous
        cdef bint is_small = members.count * nbytes_of(self.batch.entry) <= SHARES_A_TRANSFER
        cdef bint widens_bytes = members.model.dtype.itemsize == 1 < self.batch.entry.dtype.itemsize
        if uploads is not None and is_on_host and is_small and not widens_bytes:
            self.result = self.batch.write(open_result(TENSORS, None, None, WORKING))
            uploads.append(self)
        else:
            self.result = self.batch.write(result_for(members.first, target, None, device))
        if self.mask is None:
            return 0
        if device is None and not is_on_host:
            self.mask.result = move(to_like(self.mask.result, self.result), target)
        elif uploads is not None:
            uploads.append(self.mask)
        else:
            self.mask.result = wrap_new(<Tensor>self.mask.result, maker, None)
        return 0


cdef inline object result_of(object node):
    """Return what stands in the batch for a Branch or a Field."""
    return (<Field>node).result if type(node) is Field else (<Branch>node).rebuilt()


cdef DType default_dtype(Members members, Options options, Target target, dict casts, DType float_dtype):
    """Return the dtype of a field whose options give none, or None for `plan_batch` to report that one is needed."""
    cdef DType dtype = members.checked_dtype(target, casts), own = members.model.dtype
    if float_dtype is not None and is_quantized(own):
        raise ValueError(
            f"{members.name_of(0)} is {own}, so the samples look quantised, and one dtype for all their floats would "
            "round their scales; say what to cast with a mapping such as dtype={'float16': 'bfloat16'}"
        )
    if dtype is None or None is options.subtract is options.scale or dtype.kind not in (BOOL, INT, UINT):
        return dtype
    return float_dtype


@cython.final
@cython.internal
cdef class Tree:
    """Builds the Branches and the Fields of one batch."""

    cdef list fields
    cdef list parents  # for each field, its Branch or None

    cdef object split_root(self, object samples):
        """Return the root for the `samples` argument."""
        self.fields, self.parents = [], []
        if type(samples) is not list and tables.is_table(getattr(samples, "table", None)):
            samples = samples.table  # Hugging Face's wrapper of a table would be taken for a sequence of columns.
        cdef bint is_tabular = type(samples) is not list and tables.is_tabular(samples)
        if type(samples) is not list and not is_tabular:
            if isinstance(samples, (Mapping, Set, str, bytes)) or not isinstance(samples, Sized):
                raise TypeError(
                    f"samples must be a sequence of samples or a table, got {type(samples).__name__}; "
                    "pass a list with one entry for each sample, or for a dict of columns, pyarrow.table(samples)"
                )
        if not len(samples):
            raise ValueError("samples is empty, so the batch has no shape; give at least one sample")
        samples = tables.columns_of(samples) if is_tabular else list(samples)
        if type(samples) is list:
            return self.split(samples, (), None, "")
        return self.split_column(samples, (), None, "samples")

    cdef Field add(self, object values, bint holds_arrays, tuple path, Branch parent, str prefix, str suffix):
        """Return a new Field, and list it."""
        cdef Field field = Field.__new__(Field)
        field.values, field.holds_arrays, field.path = values, holds_arrays, path
        field.prefix, field.suffix = prefix, suffix
        self.fields.append(field)
        self.parents.append(parent)
        return field

    cdef object split_column(self, object column, tuple path, Branch parent, str name):
        """Return the Field for a column, or the Branch for a dict of them. Errors call it `name`."""
        if type(column) is not dict:
            holds_arrays = are_members(column) if type(column) is list else type(column) is not tuple
            return self.add(column, holds_arrays, path, parent, name, "")
        cdef Branch branch = Branch.__new__(Branch)
        branch.first, branch.keys, branch.children = column, column, []
        for key, inner in column.items():
            branch.children.append(self.split_column(inner, path + (key,), branch, f"{name}[{key!r}]"))
        return branch

    cdef object split(self, list values, tuple path, Branch parent, str suffix):
        """Return the Branch or the Field for the values that the samples have at one place."""
        first, kind = values[0], None
        cdef bint is_leaf = is_python_number(first) or type(first) is str or has_own_reader(first)
        if type(first) is list:
            is_leaf = are_members(values)
        elif not (is_leaf or type(first) is dict or type(first) is tuple):
            kind = container_kind(first)
            is_leaf = kind is None
        if is_leaf:
            return self.add(values, type(first) is list or are_members(values), path, parent, "samples", suffix)
        if len(path) == MAX_DEPTH:
            raise ValueError(f"samples[0] holds itself, or is over {len(path)} containers deep; pass flatter samples")

        cdef Branch branch = Branch.__new__(Branch)
        branch.first, branch.suffix, branch.children = first, suffix, []
        if kind is None:
            branch.keys = list(first) if type(first) is dict else list(range(len(first)))
            accessors, columns = [f"[{key!r}]" for key in branch.keys], read_plain(values, branch.keys)
        else:
            branch.container = kind(first)
            branch.keys = branch.container.item_keys()
            accessors = [accessor for accessor, _ in branch.container.items]
            columns = sample_parts.read_alike(values, branch.container, branch.keys)
        if columns is None:
            columns = sample_parts.read_with_checks(values, accessors, suffix)
        for index, key in enumerate(branch.keys):
            branch.children.append(self.split(columns[index], path + (key,), branch, suffix + accessors[index]))
        return branch


cdef bint are_members(list values) except -1:
    """Say whether the values of one field are arrays, numbers or lists of numbers. The first that can tell decides."""
    cdef Survey survey
    value = values[0]
    if cnp.PyArray_CheckExact(value) and cnp.PyArray_ISNUMBER(<cnp.ndarray>value):
        return True
    if is_empty_of_objects(value):
        return are_members([value for value in values if not is_empty_of_objects(value)] or [[]])
    if type(value) is not list:
        return is_python_number(value) or sample_parts.is_member(value)
    for value in values:
        if type(value) is not list or count_items(value):
            break
    if start_survey(&survey, value) and survey_numbers(&survey, value, 0):
        return True
    return not isinstance(value, (list, tuple)) or sample_parts.holds_only_numbers(value)


cdef list read_plain(list values, list keys):
    """Return each item's values across some dicts, lists or tuples, or None unless all are like the first."""
    cdef list columns = [[] for _ in keys]
    cdef Py_ssize_t index, count = len(keys)
    cdef type cls = type(values[0])
    try:
        for value in values:
            if type(value) is not cls or len(value) != count:
                return None
            for index in range(count):
                (<list>columns[index]).append((<dict>value)[keys[index]] if cls is dict else value[index])
    except KeyError:
        return None
    return columns


def collate(samples, target, *, dtype=None, device=None, fields=None):
    """Turn samples into one batch of a framework, on the host or a GPU, by stacking each of their fields.

    A field of arrays, images, numbers or lists of numbers becomes an array, and one of strings, bytes or other objects
    becomes a list. Python's numbers become bool, int64 or float64, or 32 bits wide for JAX without `jax_enable_x64`.
    Every sample is checked before anything is written. Under `functools.partial`, it is a DataLoader's `collate_fn`.

    Args:
        samples: A sequence of nests that all have one structure, such as dicts, tuples or dataclasses. It may also be
            an Arrow table or record batch, or a pandas or polars DataFrame, whose rows are the samples.
        target: The framework of the arrays: "numpy", "torch", "jax" or any other target of `interop.to`.
        dtype: A float type for the float fields, or a mapping such as `{"int64": "int32"}`, as in `interop.to`.
        device: "cpu", a name such as "cuda:1", or "cuda" for the GPU that the target would pick itself. Photos cross
            the bus as bytes, and small fields share one transfer.
        fields: Options of `stack` for some fields, each by its key, attribute name or index, or by a tuple of those
            for a deeper one. A field's `dtype` overrides the call's, and clamps integers only with `saturate`. With
            `pad`, the option `mask` names a new entry beside a field of a mapping, which is true where a sample's own
            entries are along its first axis.

    Returns:
        A nest like the first sample, or for a table a dict of its columns, with the samples on each array's first axis.

    Raises:
        OverflowError: An integer does not fit the dtype that its field gets.
        ValueError: A field is missing, None or of another shape in some sample, which the message names with the field.
            Or `samples` is empty, or a key of `fields` matches nothing.

    Example:
        >>> samples = [{"ids": [5, 6, 7], "label": 1, "name": "a"}, {"ids": [8], "label": 0, "name": "b"}]
        >>> batch = interop.collate(samples, "numpy", fields={"ids": {"pad": 0, "mask": "mask"}})
        >>> batch["ids"].tolist(), batch["mask"].tolist()
        ([[5, 6, 7], [8, 0, 0]], [[True, True, True], [True, False, False]])
        >>> batch["label"], batch["name"]
        (array([1, 0]), ['a', 'b'])
    """
    cdef Target maker = target_named(target, "target")
    cdef bint goes_up = maker.refuses & ON_HOST if device is None else (
        result_for(None, target, None, device).backend is not None
    )
    cdef dict casts = None if dtype is None else casts_for(dtype), keys = NO_OPTIONS, given
    cdef DType float_dtype = None if dtype is None or isinstance(dtype, Mapping) else as_dtype(dtype)
    cdef Tree tree = Tree.__new__(Tree)
    cdef Field field
    root = tree.split_root(samples)
    if fields is not None:
        check_fields(fields, OPTIONS)
        keys = match_fields(fields, [field.path for field in tree.fields])
    for index, field in enumerate(tree.fields):
        given = dict(fields[keys[index]]) if index in keys else NO_OPTIONS
        try:
            field.plan(given, maker, casts, float_dtype)
        except (TypeError, ValueError) as error:
            if given:
                error.add_note(f"interop.collate was applying fields[{keys[index]!r}]")
            raise
        if given.get("mask") is not None:
            field.add_mask(tree.parents[index], given)

    cdef list uploads = [] if goes_up else None
    for field in tree.fields:
        if field.holds_arrays:
            field.write(maker, target, device, uploads)
    if uploads:
        for field, array in zip(uploads, move([field.result for field in uploads], target, device=device)):
            field.result = array
    return result_of(root)

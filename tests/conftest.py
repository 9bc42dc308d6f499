import pytest

import interop
from interop._cpu import runtime


@pytest.fixture(params=runtime.instruction_sets())
def isa(request):
    """Runs the test on each instruction set. INTEROP_ISA does the same for a whole process."""
    before = runtime.get_instruction_set()
    runtime.set_instruction_set(request.param)
    yield request.param
    runtime.set_instruction_set(before)


@pytest.fixture
def set_threads():
    """`interop.set_num_threads`, undone after the test."""
    before = interop.get_num_threads()
    yield interop.set_num_threads
    interop.set_num_threads(before)

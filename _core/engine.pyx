"""The kernel engine, compiled once for each instruction set.

The .pxd files define inline functions on SIMD vectors. The .pxi files included here define
the loops over them, in dependency order. See docs/architecture.md.
"""

from simd cimport W, vd
from vmath cimport vcospi, vexp, vlog, vlog1p, vsinpi

include "runtime/arrays.pxi"
include "formulas/profiles.pxi"
include "program/parameters.pxi"
include "program/program.pxi"
include "program/evaluate.pxi"
include "runtime/schedule.pxi"
include "operations/prescale.pxi"
include "operations/pairwise.pxi"
include "operations/dense.pxi"
include "operations/reductions.pxi"
include "operations/diagonal.pxi"
include "operations/neighbors.pxi"
include "operations/vecchia.pxi"
include "operations/local_experts.pxi"
include "operations/warps.pxi"

vector_width = W


def evaluate_elementary(str name, x):
    """Return the vector function `name` of x, for accuracy tests. len(x) is a multiple of W."""
    cdef Py_ssize_t i, function_index = ["exp", "log", "log1p", "sinpi", "cospi"].index(name)
    out = x.copy()
    cdef vd* v = <vd*>get_double_pointer(out, len(x), 1)
    for i in range(len(x) // W):
        if function_index == 0:
            v[i] = vexp(v[i], 1)
        elif function_index == 1:
            v[i] = vlog(v[i])
        elif function_index == 2:
            v[i] = vlog1p(v[i])
        elif function_index == 3:
            v[i] = vsinpi(v[i])
        else:
            v[i] = vcospi(v[i])
    return out

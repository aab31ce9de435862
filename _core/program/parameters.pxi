# Converts hyperparameter values to validated doubles.

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, isfinite

from metrics cimport Slots

import numpy as np


cdef cnp.ndarray as_real_array(value, str name):
    """Return the hyperparameter `name` as a C-contiguous float64 array."""
    if type(value) is not cnp.ndarray or cnp.PyArray_TYPE(value) != cnp.NPY_DOUBLE:
        if np.asarray(value).dtype.kind not in "biuf":
            raise TypeError(f"{name} must be real, got {value!r}.")
    return cnp.PyArray_FROM_OTF(
        value, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_CARRAY_RO | cnp.NPY_ARRAY_FORCECAST
    )


cdef build_range_error(double value, str name, double low, double high):
    """Return the ValueError for a hyperparameter outside [low, high]."""
    return ValueError(
        f"{name} must be "
        + ("positive" if low > 0 else "zero or positive" if low == 0 else "real")
        + (f" and at most {high:g}" if high < 1e100 else " and finite" if isfinite(high) else "")
        + f", got {value!r}."
    )


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class ParameterValues:
    """The validated values of a hyperparameter, and their slots in the gradient."""
    cdef str name
    cdef cnp.ndarray array  # None if the value is a float, which `scalar` holds
    cdef double scalar
    cdef const double* values
    cdef readonly Py_ssize_t size
    cdef Slots slots

    cpdef double get_scalar(self) except? -1:
        """Return the value of a scalar hyperparameter, or raise ValueError."""
        if self.size != 1:
            raise ValueError(f"{self.name} must be a single number, got {self.array!r}.")
        return self.values[0]

    cdef int check_per_axis(self, Py_ssize_t n_axes) except -1:
        """Raise ValueError unless there is one value, or a vector of `n_axes` values."""
        if self.array is not None and self.array.ndim > 1 and self.size not in np.shape(self.array):
            raise ValueError(f"{self.name} cannot be of dimension greater than 1")
        if self.size != 1 and self.size != n_axes:
            raise ValueError(
                f"Anisotropic kernel must have the same number of dimensions as data "
                f"({self.size}!={n_axes}): {self.name} needs 1 value, or 1 per feature."
            )
        return 0

    cdef ParameterValues select_axis(self, Py_ssize_t axis):
        """Return the value and slot for one axis."""
        cdef ParameterValues selected = validate_parameter(
            self.values[axis * self.slots.step], self.name, -INFINITY, INFINITY
        )
        if self.slots.first >= 0:
            selected.slots.first = self.slots.first + axis * self.slots.step
        return selected


cdef ParameterValues validate_parameter(value, str name, double low, double high):
    """Check that low <= value <= high, and return the values with no slots assigned."""
    cdef ParameterValues parameter = ParameterValues.__new__(ParameterValues)
    cdef Py_ssize_t i
    parameter.name = name
    if isinstance(value, float):
        parameter.scalar, parameter.values, parameter.size = value, &parameter.scalar, 1
    else:
        parameter.array = as_real_array(value, name)
        parameter.values = <double*>cnp.PyArray_DATA(parameter.array)
        parameter.size = cnp.PyArray_SIZE(parameter.array)
    for i in range(parameter.size):
        if not low <= parameter.values[i] <= high:
            raise build_range_error(parameter.values[i], name, low, high)
    parameter.slots = Slots(first=-1, step=parameter.size > 1)
    return parameter


cpdef bint is_free(bounds) except -1:
    """Return whether a hyperparameter with these bounds is in theta."""
    return not (isinstance(bounds, str) and bounds == "fixed")

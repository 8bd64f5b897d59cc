"""Checks the arguments of a call and hands them to a back end, copying only if it must."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hcl.arrays import Array, from_cells, to_cells
from hcl.ir.buffer import Buffer
from hcl.ir.errors import APIError, ArgumentTypeError
from hcl.ir.module import Module
from hcl.ir.storage import Cells, cell_dtype
from hcl.ir.types import BOOL, FixedPoint, Float, Type
from hcl.ir.walk import buffers_written
from hcl.types import stored_type


class Signature:
    def __init__(self, module: Module, written: Sequence[bool] | None = None) -> None:
        """`written` says which parameters are, for a module whose body is not at hand."""
        self._name, self._params = module.name, module.params
        targets = buffers_written(module.body)
        self._written = written or [param.id in targets for param in module.params]
        self._outputs = [at for at, is_written in enumerate(self._written) if is_written]
        # Bound parameters come last. One that is written is state, of which each build has its own.
        self.bound = tuple(
            param.bound.copy() if is_written else param.bound
            for param, is_written in zip(self._params, self._written, strict=True)
            if param.bound is not None
        )

    def call(self, run: Callable[[Sequence[Cells]], None], arguments: Sequence[object]) -> None:
        """Nothing is written until every argument has been checked."""
        arguments = self._completed(arguments)
        cells = list(map(_cells, self._params, arguments, self._written))
        memory = [each.cells if isinstance(each, Array) else each for each in arguments]
        self._separate(memory, cells)
        run(cells)
        for at in self._outputs:
            array, dtype, result = memory[at], self._params[at].dtype, cells[at]
            if isinstance(array, np.ndarray) and result is not array:
                if isinstance(arguments[at], np.ndarray) and is_converted(dtype):
                    result = from_cells(result, dtype)
                array[...] = result.reshape(array.shape)

    def _completed(self, arguments: Sequence[object]) -> Sequence[object]:
        """Adds the bound arrays, and scratch for optional parameters left out, the last first."""
        if len(arguments) == len(self._params):
            return arguments
        params = self._params[: len(self._params) - len(self.bound)]
        if len(arguments) == len(params):
            return (*arguments, *self.bound)
        optional = [at for at, param in enumerate(params) if param.optional]
        if not 0 < (missing := len(params) - len(arguments)) <= len(optional):
            names = ", ".join(f"[{p.name}]" if p.optional else p.name for p in params)
            raise APIError(
                f"{self._name} takes {len(params)} arguments ({names}), not {len(arguments)}"
            )
        completed = list(arguments)
        for at in optional[-missing:]:
            completed.insert(at, Array(np.zeros(params[at].shape, np.uint8), params[at].dtype))
        return (*completed, *self.bound)

    def _separate(self, memory: Sequence[object], cells: list[Cells]) -> None:
        """An input that shares memory with an output is read as it was when the call began."""
        for output in self._outputs:
            for other, array in enumerate(memory):
                if other == output or not isinstance(array, np.ndarray):
                    continue
                if not np.may_share_memory(memory[output], array):
                    continue
                first, second = sorted((output, other))
                if not self._written[other]:
                    cells[other] = cells[other].copy()
                elif self._params[second].optional:
                    # `f(a, a)` for a program that updates its input and returns it.
                    cells[second] = cells[second].copy()
                elif np.shares_memory(memory[output], array):
                    names = f"{self._params[first].name} and {self._params[second].name}"
                    raise APIError(f"{names} are both written, so they cannot share memory")


def is_converted(dtype: Type) -> bool:
    """Whether NumPy has no type that holds these cells as the numbers they are."""
    return isinstance(dtype, FixedPoint) or dtype.bits > 64


def numpy_type(dtype: Type) -> np.dtype[Any]:
    """The type of a plain ndarray for a parameter."""
    if isinstance(dtype, FixedPoint):
        return np.dtype(np.float64)
    return np.dtype(object) if dtype.bits > 64 else cell_dtype(dtype)


def _cells(param: Buffer, argument: object, is_written: bool) -> Cells:
    if isinstance(argument, Array):
        _check_shape(param, argument.shape)
        given = stored_type(argument.dtype)
        is_float = isinstance(given, Float) == isinstance(param.dtype, Float)
        if (given.bits, given.fracs) != (param.dtype.bits, param.dtype.fracs) or not is_float:
            raise ArgumentTypeError(
                f"{param.name} has type {param.dtype}, and was given an array of {given}; "
                f'make it with hcl.asarray(data, "{param.dtype}")'
            )
        return argument.cells
    if isinstance(argument, np.ndarray) and argument.ndim == 0 and not is_written:
        argument = argument.item()
    if isinstance(argument, np.ndarray):
        return _ndarray_cells(param, argument, is_written)
    if not isinstance(argument, (int, float, np.number, np.bool_)) or param.shape != (1,):
        raise ArgumentTypeError(
            f"{param.name} takes an ndarray or an hcl.asarray of shape {param.shape}, "
            f"not {type(argument).__name__}"
        )
    # A number is passed by value: the program may change its own copy.
    return to_cells([argument], param.dtype)


def _check_shape(param: Buffer, shape: tuple[int, ...]) -> None:
    if (shape or (1,)) != param.shape:
        raise APIError(
            f"{param.name} has shape {param.shape}, and was given an array of shape {shape}"
        )


def _ndarray_cells(param: Buffer, array: NDArray[Any], is_written: bool) -> Cells:
    _check_shape(param, array.shape)
    wanted, given = numpy_type(param.dtype), array.dtype
    if given != wanted:
        kinds: str = "iu" if wanted.kind in "iu" else wanted.kind
        kinds += "b" if param.dtype == BOOL else ""
        if given.kind not in kinds or given.itemsize != wanted.itemsize:
            raise ArgumentTypeError(
                f"{param.name} has type {param.dtype}, so it takes an ndarray of {wanted}, not of "
                f'{given}; convert it with .astype("{wanted}") or hcl.asarray(data, '
                f'"{param.dtype}")'
            )
    flags = array.flags
    if is_written and not flags.writeable:
        raise APIError(f"{param.name} is written by the program, and was given a read-only array")
    if is_converted(param.dtype):
        return to_cells(array, param.dtype)
    if flags.c_contiguous and flags.aligned and given.isnative:
        return array
    return array.astype(given.newbyteorder("="), order="C")

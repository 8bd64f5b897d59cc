"""Checks in native code that a call's ndarrays can be used just as they are.

It reads the fields that NumPy's C interface fixes. Whatever it turns down takes the general path,
which converts it or words the error.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

from hcl.codegen.llvm.abi import Slot
from hcl.codegen.llvm.jit import Library, load, machine_code
from hcl.codegen.llvm.processor import host
from hcl.codegen.llvm.signals import State
from hcl.ir.buffer import Buffer
from hcl.ir.storage import cell_bytes, cell_dtype

# Puts the addresses of a tuple's arrays into a state, and says whether it could.
Gate: TypeAlias = Callable[[Any, State], object]

# NumPy's flags. A plain array has its rows in order, at an aligned address.
_PLAIN, _WRITABLE = 0x101, 0x400
# A call through this type keeps the GIL.
_SIGNATURE = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)

# The table starts with the count and the class. A row of it is {dtype, flags, bytes, rank, shape}.
_TEXT = f"""
%array = type {{ [{object.__basicsize__ - 8} x i8], ptr, i64, i32, ptr, ptr, ptr, ptr, i32 }}
%row = type {{ ptr, i64, i64, i64, ptr }}
declare i32 @memcmp(ptr, ptr, i64)

define internal i1 @fits(ptr %object, ptr %class, ptr %row) {{
entry:
  %class_at = getelementptr %array, ptr %object, i32 0, i32 1
  %its_class = load ptr, ptr %class_at
  %is_array = icmp eq ptr %its_class, %class
  br i1 %is_array, label %fields, label %no
fields:
  %array = load %array, ptr %object
  %wanted = load %row, ptr %row
  %dtype = extractvalue %array %array, 7
  %wanted_dtype = extractvalue %row %wanted, 0
  %has_dtype = icmp eq ptr %dtype, %wanted_dtype
  %short_flags = extractvalue %array %array, 8
  %flags = zext i32 %short_flags to i64
  %needed = extractvalue %row %wanted, 1
  %present = and i64 %flags, %needed
  %has_flags = icmp eq i64 %present, %needed
  %short_rank = extractvalue %array %array, 3
  %rank = zext i32 %short_rank to i64
  %wanted_rank = extractvalue %row %wanted, 3
  %has_rank = icmp eq i64 %rank, %wanted_rank
  %is_alike = and i1 %has_dtype, %has_flags
  %may_fit = and i1 %is_alike, %has_rank
  br i1 %may_fit, label %shape, label %no
shape:
  %extents = extractvalue %array %array, 4
  %wanted_extents = extractvalue %row %wanted, 4
  %length = mul i64 %rank, 8
  %order = call i32 @memcmp(ptr %extents, ptr %wanted_extents, i64 %length)
  %has_shape = icmp eq i32 %order, 0
  ret i1 %has_shape
no:
  ret i1 0
}}

define i32 @hcl_gate(ptr %table, ptr %tuple, ptr %state) {{
entry:
  %count = load i64, ptr %table
  %class_at = getelementptr i64, ptr %table, i64 1
  %class = load ptr, ptr %class_at
  %rows = getelementptr i64, ptr %table, i64 2
  %length_at = getelementptr i8, ptr %tuple, i64 {object.__basicsize__}
  %length = load i64, ptr %length_at
  %items = getelementptr i8, ptr %tuple, i64 {tuple.__basicsize__}
  %addresses = getelementptr i64, ptr %state, i64 {len(Slot)}
  %is_complete = icmp eq i64 %length, %count
  br i1 %is_complete, label %next, label %no
next:
  %i = phi i64 [0, %entry], [%following, %earlier]
  %remains = icmp slt i64 %i, %count
  br i1 %remains, label %check, label %yes
check:
  %item = getelementptr ptr, ptr %items, i64 %i
  %object = load ptr, ptr %item
  %row = getelementptr %row, ptr %rows, i64 %i
  %fits = call i1 @fits(ptr %object, ptr %class, ptr %row)
  br i1 %fits, label %place, label %no
place:
  %data_at = getelementptr %array, ptr %object, i32 0, i32 2
  %start = load i64, ptr %data_at
  %slot = getelementptr i64, ptr %addresses, i64 %i
  store i64 %start, ptr %slot
  %fields = load %row, ptr %row
  %flags = extractvalue %row %fields, 1
  %size = extractvalue %row %fields, 2
  %end = add i64 %start, %size
  %following = add i64 %i, 1
  br label %earlier
earlier:
  %j = phi i64 [0, %place], [%next_j, %compare]
  %has_earlier = icmp slt i64 %j, %i
  br i1 %has_earlier, label %compare, label %next
compare:
  %other_slot = getelementptr i64, ptr %addresses, i64 %j
  %other_start = load i64, ptr %other_slot
  %other_row = getelementptr %row, ptr %rows, i64 %j
  %other = load %row, ptr %other_row
  %other_flags = extractvalue %row %other, 1
  %other_size = extractvalue %row %other, 2
  %other_end = add i64 %other_start, %other_size
  %either = or i64 %flags, %other_flags
  %is_written = icmp ne i64 %either, {_PLAIN}
  %starts_before = icmp ult i64 %start, %other_end
  %ends_after = icmp ugt i64 %end, %other_start
  %overlap = and i1 %starts_before, %ends_after
  %clash = and i1 %overlap, %is_written
  %next_j = add i64 %j, 1
  br i1 %clash, label %no, label %earlier
yes:
  ret i32 1
no:
  ret i32 0
}}
"""


@cache
def _library() -> Library:
    return load(machine_code(_TEXT, host(), optimize=False), "hcl_gate")


def gate_for(params: Sequence[Buffer], written: Sequence[bool]) -> Gate:
    """It takes cells, and only an input may share memory with another."""
    words, kept = [len(params), id(np.ndarray)], []
    for param, is_written in zip(params, written, strict=True):
        dtype, shape = cell_dtype(param.dtype), np.array(param.shape, np.int64)
        flags, size = _PLAIN | _WRITABLE * is_written, param.size * cell_bytes(param.dtype)
        words += [id(dtype), flags, size, shape.size, shape.ctypes.data]
        kept.append((dtype, shape))
    table = (ctypes.c_uint64 * len(words))(*words)
    gate = partial(_SIGNATURE((library := _library()).addresses["hcl_gate"]), table)
    vars(gate)["kept"] = library, kept
    return gate

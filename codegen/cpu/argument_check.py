"""The fast path of a call: native code that checks whether its ndarrays can be used as they are.

It reads the fields that NumPy's C interface fixes. Whatever it rejects takes the general path in
`hcl.runtime.arguments`, which converts it or raises the error.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from hcl.codegen.llvm.abi import Slot
from hcl.codegen.llvm.jit import Library, load, machine_code
from hcl.codegen.llvm.kernel import ArgumentCheck
from hcl.codegen.llvm.processor import host
from hcl.ir.buffer import Buffer
from hcl.ir.storage import cell_bytes, cell_dtype
from hcl.ir.types import Type

# NumPy's flags. A plain array has its rows in order, at an aligned address.
_PLAIN, _WRITABLE = 0x101, 0x400
# Values are checked this many bytes at a time.
_CHUNK = 128
_WORDS = f"<{_CHUNK // 8} x i64>"
# Optimising the check makes it five times as fast, and takes longer than a small build.
_MOST_UNOPTIMIZED_BYTES = 1 << 15
# A call through this type keeps the GIL.
_SIGNATURE = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)

# The table starts with the number of arrays and their class. Each row of it is
# {dtype, flags, bytes, rank, shape, spare bits, sign bits}; `_spare_bits` explains the last two.
_TEXT = f"""
%array = type {{ [{object.__basicsize__ - 8} x i8], ptr, i64, i32, ptr, ptr, ptr, ptr, i32 }}
%row = type {{ ptr, i64, i64, i64, ptr, i64, i64 }}
declare i32 @memcmp(ptr, ptr, i64)
declare ptr @memcpy(ptr, ptr, i64)
declare i64 @llvm.vector.reduce.or.v{_CHUNK // 8}i64({_WORDS})

define internal i1 @in_range(ptr %data, i64 %size, i64 %spare, i64 %signs) {{
entry:
  %tail = alloca {_WORDS}
  store {_WORDS} zeroinitializer, ptr %tail
  %rest = urem i64 %size, {_CHUNK}
  %whole = sub i64 %size, %rest
  %end = getelementptr i8, ptr %data, i64 %whole
  call ptr @memcpy(ptr %tail, ptr %end, i64 %rest)
  %first = insertelement {_WORDS} poison, i64 %signs, i32 0
  %sign_bits = shufflevector {_WORDS} %first, {_WORDS} poison, <{_CHUNK // 8} x i32> zeroinitializer
  br label %loop
loop:
  %at = phi ptr [%data, %entry], [%next, %loop]
  %seen = phi {_WORDS} [zeroinitializer, %entry], [%all, %loop]
  %is_last = icmp eq ptr %at, %end
  %source = select i1 %is_last, ptr %tail, ptr %at
  %words = load {_WORDS}, ptr %source, align 1
  %below = add {_WORDS} %words, %words
  %expected = and {_WORDS} %below, %sign_bits
  %wrong = xor {_WORDS} %words, %expected
  %all = or {_WORDS} %seen, %wrong
  %next = getelementptr i8, ptr %at, i64 {_CHUNK}
  br i1 %is_last, label %done, label %loop
done:
  %any = call i64 @llvm.vector.reduce.or.v{_CHUNK // 8}i64({_WORDS} %all)
  %misfits = and i64 %any, %spare
  %fits = icmp eq i64 %misfits, 0
  ret i1 %fits
}}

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
  br i1 %has_shape, label %width, label %no
width:
  %spare = extractvalue %row %wanted, 5
  %is_full = icmp eq i64 %spare, 0
  br i1 %is_full, label %yes, label %values
values:
  %address = extractvalue %array %array, 2
  %data = inttoptr i64 %address to ptr
  %size = extractvalue %row %wanted, 2
  %signs = extractvalue %row %wanted, 6
  %in_range = call i1 @in_range(ptr %data, i64 %size, i64 %spare, i64 %signs)
  ret i1 %in_range
yes:
  ret i1 1
no:
  ret i1 0
}}

define i32 @hcl_check(ptr %table, ptr %tuple, ptr %state) {{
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
def _library(optimize: bool) -> Library:
    return load(machine_code(_TEXT, host(), optimize=optimize), "hcl_check")


def _spare_bits(dtype: Type) -> tuple[int, int]:
    """Two masks over a 64-bit word of cells: the bits beyond the type's width, and those of them
    that must equal the bit below, as in a sign extension. The others must be zero."""
    if (cell := 8 * cell_bytes(dtype)) > 64:
        return 0, 0
    spare = sum(((1 << cell) - (1 << dtype.bits)) << at for at in range(0, 64, cell))
    return spare, spare if dtype.signed else 0


def argument_check(
    params: Sequence[Buffer], written: Sequence[bool], scanned: Sequence[bool]
) -> ArgumentCheck:
    """The check for these parameters. Only inputs may share memory with each other.

    Where `scanned` is set and a type is narrower than its cell, each value is checked too.
    """
    words, kept = [len(params), id(np.ndarray)], []
    scanned_bytes = 0
    for param, is_written, is_scanned in zip(params, written, scanned, strict=True):
        dtype, shape = cell_dtype(param.dtype), np.array(param.shape, np.int64)
        flags, size = _PLAIN | _WRITABLE * is_written, param.size * cell_bytes(param.dtype)
        words += [id(dtype), flags, size, shape.size, shape.ctypes.data]
        words += (masks := _spare_bits(param.dtype) if is_scanned else (0, 0))
        scanned_bytes += size if any(masks) else 0
        kept.append((dtype, shape))
    table = (ctypes.c_uint64 * len(words))(*words)
    library = _library(scanned_bytes > _MOST_UNOPTIMIZED_BYTES)
    check = partial(_SIGNATURE(library.addresses["hcl_check"]), table)
    vars(check)["kept"] = library, kept
    return check

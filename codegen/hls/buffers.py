"""Declarations of buffers, and the pragmas that describe them."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from hcl.codegen.hls.literals import initializer
from hcl.codegen.hls.types import ctype_of
from hcl.ir import storage
from hcl.ir.buffer import Buffer
from hcl.ir.expr import Load
from hcl.ir.stmt import Alloc, Block, Store
from hcl.ir.walk import all_expressions, is_pure, walk

_LARGEST_STACK_BYTES = 1 << 16
_DATA_COLUMNS = 88
# `textwrap` breaks at spaces, so those inside one element hide as this character meanwhile.
_GLUE = "\0"


def scalar_buffers(body: Block) -> set[int]:
    """The one-element locals that need no subscript, since theirs cannot fail."""
    statements = list(walk(body))
    accesses = (n for n in (*statements, *all_expressions(body)) if isinstance(n, (Load, Store)))
    checked = {access.buffer for access in accesses if not is_pure(*access.indices)}
    local = (stmt.buffer for stmt in statements if isinstance(stmt, Alloc))
    return {buffer.id for buffer in local if buffer.size == 1 and buffer.space != "dram"} - checked


def declarator(buffer: Buffer, name: str, is_scalar: bool = False) -> str:
    # C++ has no arrays of no elements.
    extents = "" if is_scalar else "".join(f"[{max(extent, 1)}]" for extent in buffer.shape)
    return f"{ctype_of(buffer.dtype)} {name}{extents}"


def declaration(buffer: Buffer, name: str, is_scalar: bool) -> list[str]:
    head = declarator(buffer, name, is_scalar)
    if buffer.data is None:
        return [f"static {head};" if _is_static(buffer) else f"{head};"]
    values = [initializer(v, buffer.dtype) for v in storage.decode(buffer.data, buffer.dtype)]
    lines = values if is_scalar else _braced(values, buffer.shape)
    lines[0] = f"static const {head} = {lines[0]}"
    lines[-1] += ";"
    return lines


def _is_static(buffer: Buffer) -> bool:
    # Shifts and transfers copy elements that nothing wrote; static ones are defined at no cost.
    copies_unwritten = buffer.kind == "reuse" or buffer.space in ("host", "dram")
    is_large = buffer.size * storage.cell_bytes(buffer.dtype) > _LARGEST_STACK_BYTES
    return is_large or (copies_unwritten and buffer.kind != "temporary")


def _braced(values: Sequence[str], shape: Sequence[int]) -> list[str]:
    if len(shape) == 1 or not values:
        row = ", ".join(value.replace(" ", _GLUE) for value in values)
        wrapped = textwrap.wrap(row, _DATA_COLUMNS, break_long_words=False, break_on_hyphens=False)
        lines = [line.replace(_GLUE, " ") for line in wrapped]
        if len(lines) <= 1:
            return ["{" + "".join(lines) + "}"]
    else:
        step, lines = len(values) // shape[0], []
        for start in range(0, len(values), step):
            lines += _braced(values[start : start + step], shape[1:])
            lines[-1] += ","
    return ["{", *(f"  {line}" for line in lines), "}"]


def partition_pragmas(buffer: Buffer, name: str) -> list[str]:
    return [
        f"array_partition variable={name} {banking.kind} dim={banking.dim + 1}"
        + ("" if banking.kind == "complete" else f" factor={banking.factor}")
        for banking in buffer.banking
    ]


def interface_pragmas(dram_names: Sequence[str]) -> list[str]:
    """Each buffer gets its own bundle, so that their bursts can overlap."""
    ports = [
        f"interface m_axi port={name} offset=slave bundle=gmem{number}"
        for number, name in enumerate(dram_names)
    ]
    return [*ports, "interface s_axilite port=return bundle=control"] if ports else []

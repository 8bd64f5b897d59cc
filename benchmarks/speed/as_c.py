"""The loops of an unscheduled module as plain C, compiled by gcc: a peer for PolyBench."""

import ctypes
import subprocess

from hcl.ir import expr as e
from hcl.ir import stmt as s
from hcl.ir.storage import cell_bits
from hcl.ir.types import Float
from hcl.passes.pipeline import run_passes

FLAGS = ["-O3", "-march=native"]
SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|"}
SYMBOLS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def c_type(dtype):
    if isinstance(dtype, Float):
        return "float" if dtype.bits == 32 else "double"
    return f"{'' if dtype.signed else 'u'}int{cell_bits(dtype.bits)}_t"


def element(buffer, indices):
    return f"b{buffer}" + "".join(f"[{expression(index)}]" for index in indices)


def expression(expr):
    parts = [expression(operand) for operand in expr.operands]
    match expr:
        case e.Const(value):
            return f"({c_type(expr.dtype)}){value!r}".replace("inf", "INFINITY")
        case e.Var():
            return f"v{expr.id}"
        case e.Load():
            return element(expr.buffer, expr.indices)
        case e.Cast():
            return f"({c_type(expr.dtype)})({parts[0]})"
        case e.Select():
            return "({} ? {} : {})".format(*parts)
        case e.Logical(op):
            return f"({parts[0]} {SYMBOLS[op] * 2} {parts[1]})"
        case e.Binary("min" | "max" as op):
            return (
                f"({parts[0]} {'<' if op == 'min' else '>'} {parts[1]} ? {parts[0]} : {parts[1]})"
            )
        case e.Binary(op) | e.Compare(op):
            return f"({parts[0]} {SYMBOLS[op]} {parts[1]})"
        case e.Unary(_, op):
            return {"neg": "-", "not": "!", "abs": "fabs"}.get(op, op) + f"({parts[0]})"
    raise NotImplementedError(expr)


def statement(stmt):
    match stmt:
        case s.Store():
            return f"{element(stmt.buffer, stmt.indices)} = {expression(stmt.value)};"
        case s.Let():
            return f"{c_type(stmt.value.dtype)} v{stmt.id} = {expression(stmt.value)};"
        case s.Alloc(buffer):
            extents = "".join(f"[{extent}]" for extent in buffer.shape)
            return f"{'static ' * (buffer.size > 64)}{c_type(buffer.dtype)} b{buffer.id}{extents};"
        case s.For():
            v, start, stop = f"v{stmt.id}", expression(stmt.start), expression(stmt.stop)
            return f"for (int64_t {v} = {start}; {v} < {stop}; {v}++) {block(stmt.body)}"
        case s.If():
            return (
                f"if ({expression(stmt.condition)}) {block(stmt.then)} else {block(stmt.otherwise)}"
            )
        case s.Stage():
            return block(stmt.body)
    raise NotImplementedError(stmt)


def block(statements):
    return "{\n" + "\n".join(map(statement, statements)) + "\n}"


def compiled(module, library):
    """Arrays are `restrict` and have constant shapes, so gcc knows all that hcl does."""
    module = run_passes(module, ("simplify", "narrow"))
    parameters = ", ".join(
        f"{c_type(p.dtype)} b{p.id}[restrict]" + "".join(f"[{n}]" for n in p.shape[1:])
        for p in module.params
    )
    text = (
        f"#include <stdint.h>\n#include <tgmath.h>\nvoid kernel({parameters}) {block(module.body)}"
    )
    command = ["gcc", *FLAGS, "-shared", "-fPIC", "-x", "c", "-", "-o", str(library), "-lm"]
    subprocess.run(command, input=text, text=True, check=True)
    kernel = ctypes.CDLL(str(library)).kernel
    return lambda *arrays: kernel(*(ctypes.c_void_p(array.ctypes.data) for array in arrays))

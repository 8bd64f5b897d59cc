"""Each public call, with each argument in turn wrong, either works or raises an `HCLError`."""

import ast
import contextlib
import inspect
import re
from functools import cache

import numpy as np
import pytest

import hcl
from hcl.ops import bnn
from hcl.trace.values import Operand

WRONG = """None; "x"; -1; 2.5; 10**30; (); [None]; {"x": 1}; np.ones(2); hcl.Int; A; A[0, 0]; r"""
WHILE_TRACING = """hcl.bitcast(A, "uint32"); hcl.cast("int8", 1); hcl.compute((2,), lambda i: i)
hcl.const_tensor([1]); hcl.copy(A); hcl.init(); hcl.max(A[r, 0], r); hcl.min(A[r, 0], r)
hcl.sum(A[r, 0], r); hcl.mutate((2,), lambda i: i); hcl.pack(A, 0, 2); hcl.unpack(A, 0, 2)
hcl.placeholder((2,)); hcl.reduce_axis(0, 2); hcl.reducer(0, hcl.maximum); hcl.scalar(1)
hcl.reducer(0, hcl.maximum)(A[r, 0], r); hcl.select(1, 2, 3); hcl.update(A, lambda y, x: 1)
hcl.and_(1); hcl.or_(1); hcl.not_(1); hcl.assert_(1); hcl.print(1); hcl.if_(1); hcl.while_(0)
hcl.for_(0, 2, 1, "tag", "name", "int32", "serial"); hcl.Stage("S"); hcl.def_(); hcl.def_()(abs)
hcl.abs(1); hcl.ceil(1); hcl.floor(1); hcl.clamp(1, 2, 3); hcl.exp(1); hcl.sigmoid(1)
hcl.maximum(1, 2); hcl.minimum(1, 2); hcl.popcount(1); hcl.power(1, 2); A[0, 0].astype("int8")
A[0, 0].reverse(); hcl.asarray([1]); hcl.Array([1]); hcl.cast_np([1], "int8"); hcl.Index()
hcl.asarray(1).asnumpy(); hcl.dtype_to_hcl("int8"); hcl.dtype_to_str("int8"); hcl.Int(8)
hcl.get_bitwidth("int8"); hcl.get_fractional_bitwidth("int8"); hcl.Fixed(8, 4); hcl.UFixed(8, 4)
hcl.Float(32); hcl.UInt(8); hcl.Struct({"a": "int8"}); hcl.thread_axis("x")
hcl.register_primitive(); hcl.dev.CPU("a"); hcl.dev.FPGA("a"); hcl.Platform.custom(BOARD)
hcl.Platform.custom(BOARD).config("vitis"); hcl.Platform("p", BOARD["host"], BOARD["xcel"])
bnn.conv2d_nchw(U, U); bnn.max_pool2d_nchw(U); bnn.packed_conv2d_nchw(U, U)
bnn.packed_conv2d_nhwc(U, U); bnn.packed_max_pool2d_nhwc(U)
hcl.ops.attention(F, F, F); hcl.ops.avg_pool2d(F, 1); hcl.ops.batch_norm(F, V, V); hcl.ops.sort(A)
hcl.ops.conv2d(F, F); hcl.ops.cumsum(A, 0); hcl.ops.gather(A, 0, A); hcl.ops.interpolate(F, 2)
hcl.ops.index_select(A, 0, A[0]); hcl.ops.layer_norm(V, (2,)); hcl.ops.linear(A, A); hcl.ops.scan(A)
hcl.ops.matmul(V, V); hcl.ops.max_pool2d(F, 1); hcl.ops.pad(A, (1, 1)); hcl.ops.scatter(A, 0, A, A)
hcl.ops.softmax(V); hcl.ops.scatter_reduce(A, 0, A, A, "sum"); hcl.ops.topk(A, 1)"""
ON_A_SCHEDULE = """s.buffer_at(C, s[C], 0); s.cache_read(B, s[C], 0); s.copy(); s.outline(s[B])
s.partition(A); s.replace(B, A); s.replay(s); s.reshape(A, (6,)); s.reuse_at(B, s[C], 1)
s.save("s.json"); s.stage("B"); s.subgraph(); s.tensor("A"); s.to(B, s[C]); s.to(A, XCEL)
s.to(s[B], XCEL); s[B].axis_at(0); s[B].bind(0, "x"); s[B].compute_at(s[C], 0)
s[B].compute_inline(); s[B].compute_root(); s[B].dataflow(); s[B].fuse(0, 1); s[B].loops(0)
s[B].outline(); s[B].parallel(0); s[B].pipeline(0); s[B].reorder(1, 0); s[C].rfactor(r)
s[B].skew(0, 1); s[B].split(0, 2); s[B].stencil(); s[B].systolic(); s[B].tile(0, 1, 2, 2)
s[B].unroll(0); s[B].vectorize(1); hcl.create_schedule([A], kernel); hcl.match(s, "B")
hcl.create_scheme([A], kernel); hcl.create_schedule_from_scheme(scheme); hcl.parse(str(s.module))
scheme.downsize(A, "int8"); scheme.quantize(A, "fixed8_4"); hcl.build(s, "ir")
hcl.lower(s, "fpga-sim"); hcl.verify(s, "interpreter"); hcl.picture_reuse(reusing())
report().save("r.json"); report().save_trace("t.json"); report().to_dict(); report().to_json()
hcl.compare(report(), report()); hcl.compare(report(), report()).save("c.html")
hcl.load_report(report().save("r.json") or "r.json"); hcl.autoschedule(s, "fpga-sim")
hcl.build(s, hcl.Platform.custom(BOARD))
hcl.build(s, "interpreter")([[1, 2, 3]] * 2, np.ones((2, 2), "i4"))"""
BOARD = {"host": hcl.dev.CPU("a"), "xcel": [hcl.dev.FPGA("a")]}
XCEL = hcl.Platform.aws_f1.xcel
A, r = hcl.placeholder((2, 3), "A"), hcl.reduce_axis(0, 2)
U = hcl.placeholder((2, 2, 2, 2), "U", "uint1")
F, V = (hcl.placeholder(shape, dtype="float32") for shape in (U.shape, (2,)))


def items(text):
    return re.split(r"; |\n", text)


def kernel(A):
    B = hcl.compute((2, 3), lambda y, x: A[y, x], "B")
    return hcl.compute((2, 2), lambda y, x: hcl.sum(B[y, x + r], r), "C")


@cache
def traced():
    scheme, s = hcl.create_scheme([A], kernel), hcl.create_schedule([A], kernel)
    return {"scheme": scheme, "s": s, "B": kernel.B, "C": kernel.C}


@cache
def report():
    return hcl.verify(traced()["s"]).report()


def reusing():
    (s := traced()["s"].copy()).reuse_at(kernel.B, s[kernel.C], 1)
    return s


def evaluate(text):
    hcl.init()
    result = eval(text, globals() | traced() | {"s": traced()["s"].copy(), "bnn": bnn, "np": np})
    if isinstance(result, contextlib.AbstractContextManager) and not isinstance(result, Operand):
        with result:
            pass
    return result


def miscalls(call):
    node = ast.parse(call, mode="eval").body
    function, given = ast.unparse(node.func), list(map(ast.unparse, node.args))
    rest = list(inspect.signature(evaluate(function)).parameters.values())[len(given) :]
    names = [each.name for each in rest if each.default is not each.empty]
    lists = []
    for wrong in items(WRONG):
        lists += [[*given[:at], wrong, *given[at + 1 :]] for at in range(len(given))]
        lists += [[*given, f"{name}={wrong}"] for name in names]
    return (f"{function}({', '.join(each)})" for each in lists)


@pytest.mark.filterwarnings("ignore:hcl.Stage is deprecated")
@pytest.mark.parametrize("call", [*items(WHILE_TRACING), *items(ON_A_SCHEDULE)])
def test_python_raises_none_of_its_own_errors(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    evaluate(call)
    raw = {}
    for miscall in miscalls(call):
        try:
            evaluate(miscall)
        except hcl.HCLError:
            pass
        except Exception as error:
            raw[miscall] = error
    assert not raw


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("hcl.reducer(0, lambda x: x)", "a value and the accumulator"),
        ("hcl.print('%d', A[0, 0])", "values and then one format"),
        ("s[B].axis_at('x')", "has 2 axes, and no axis 'x'"),
        ("B.axis[2]", "no axis 2; counted from 0, the axes here are y, x"),
        ("s[B].partition(A)", "write s.partition"),
        ("hcl.asarray(np.ma.masked_equal([1, 2], 1))", r"pass .filled\(0\)"),
        ("hcl.ops.sort(A, descending='no')", "descending is True or False, not 'no'"),
        ("hcl.verify(s, inputs=np.ones((2, 3)))", "inputs takes arrays by name"),
        ("hcl.Schedule([A])", "hcl.create_schedule"),
        ("hcl.asarray([1])[0]", "index its .asnumpy"),
    ],
)
def test_the_error_says_what_is_taken(call, message):
    with pytest.raises(hcl.APIError, match=message):
        evaluate(call)


def test_a_wrong_count_is_a_type_error():
    with pytest.raises(TypeError):
        hcl.select(1, 2)


def test_what_a_body_raises_is_left_as_it_is():
    with pytest.raises(KeyError):
        hcl.create_schedule((A,), lambda A: hcl.mutate((2,), lambda i: {}["key"]))

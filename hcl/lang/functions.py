"""`def_`: functions of the traced program. Each call is traced with its own arguments, in line."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from hcl.ir import make
from hcl.ir.expr import Const, Expr, Var
from hcl.ir.stmt import Alloc, Assert, Block, Let, Print, Stmt, Store
from hcl.ir.types import Type
from hcl.ir.walk import buffers_written, clone, is_pure, rewrite, subexpressions, substitute, walk
from hcl.lang.compute import scalar
from hcl.lang.types import TypeLike, dtype_to_hcl, stored_type
from hcl.support.errors import APIError
from hcl.support.source import user_location
from hcl.trace import operators
from hcl.trace.bodies import record_body, recording_stage
from hcl.trace.flatten import flatten
from hcl.trace.handles import BufferHandle, StageHandle
from hcl.trace.keys import Keys, unique_key
from hcl.trace.nodes import Computed, Storage, Symbol
from hcl.trace.state import Frame, Trace, checked_name, current_trace, session
from hcl.trace.tensors import Tensor, View
from hcl.trace.values import Value, to_value
from hcl.trace.widening import common_type

_LARGEST_REPEATED_ARGUMENT = 8
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def def_(
    shapes: Sequence[tuple[int, ...]] | None = None,
    dtypes: Sequence[TypeLike] | TypeLike | None = None,
    ret_dtype: TypeLike | None = None,
    name: str | None = None,
    arg_names: Sequence[str] | None = None,
) -> Callable[[Callable[..., object]], Function]:
    """Decorate a function. Shape () is passed by value, and tensors by reference.

    A call is an expression if the body returns a value, and otherwise a statement.
    """
    if callable(shapes):
        raise APIError("def_ takes arguments: write @hcl.def_() or @hcl.def_([shapes])")
    if shapes is not None and not all(isinstance(s, (tuple, list)) for s in _as_list(shapes)):
        raise APIError(f"def_ takes a list of shapes, such as [(10,), ()], not {shapes!r}")
    if arg_names is not None and not isinstance(arg_names, Collection):
        raise APIError(f"arg_names is a list of names, not {arg_names!r}")
    label = None if name is None else checked_name(name)

    def decorate(body: Callable[..., object]) -> Function:
        return Function(body, shapes, dtypes, ret_dtype, label, arg_names)

    return decorate


def _as_list(items: object) -> list[Any]:
    return list(items) if isinstance(items, (tuple, list)) else [items]


class Function:
    def __init__(
        self,
        body: Callable[..., object],
        shapes: Sequence[tuple[int, ...]] | None,
        dtypes: Sequence[TypeLike] | TypeLike | None,
        ret_dtype: TypeLike | None,
        name: str | None,
        arg_names: Sequence[str] | None,
    ) -> None:
        functools.update_wrapper(self, body, updated=())
        self.body = body
        self.name = checked_name(name or getattr(body, "__name__", "function"))
        self.signature = inspect.signature(body)
        self.shapes, self.dtypes, self.arg_names = shapes, dtypes, arg_names
        self.ret_dtype = None if ret_dtype is None else dtype_to_hcl(ret_dtype)
        trace = session.function
        self.key = unique_key() if trace is None else trace.keys.next("function", self.name)
        kinds = {each.name: each.kind for each in self.signature.parameters.values()}
        self._positional = [name for name, kind in kinds.items() if kind in _POSITIONAL]
        if inspect.Parameter.VAR_POSITIONAL not in kinds.values():
            self.declarations(len(self._positional))
        # The latest call's. Every call has the same keys, so a primitive reaches them all.
        self.stage = self.new_stage(len(arg_names or self._positional))
        if trace is not None:
            trace.functions.append(self.stage)
            trace.retypeable |= {self.key, *(each.key for each in self.stage.parameters.values())}

    def new_stage(self, count: int) -> StageHandle:
        """A handle for a call with this many arguments."""
        stage = StageHandle(self.key, self.name, is_function=True)
        for name in self.parameter_names(count):
            stage.parameters[name] = BufferHandle((*self.key, "parameter", name), name, stage)
        return stage

    def parameter_names(self, count: int) -> list[str]:
        names = self.arg_names or self._positional
        return [*names, *(f"arg{position}" for position in range(len(names), count))]

    def declarations(self, count: int) -> list[tuple[tuple[int, ...] | None, Type | None]]:
        """The declared shape and type of each parameter."""
        shapes: Sequence[Any] = [None] * count if self.shapes is None else self.shapes
        dtypes: Sequence[Any] = (
            self.dtypes if isinstance(self.dtypes, (list, tuple)) else [self.dtypes] * count
        )
        for what, listed in (("shapes", shapes), ("dtypes", dtypes), ("arg_names", self.arg_names)):
            if listed is not None and len(listed) != count:
                raise APIError(
                    f"{self.name} has {count} parameters, and {what} lists {len(listed)}"
                )
        return [
            (
                None if shape is None else tuple(shape),
                None if dtype is None else dtype_to_hcl(dtype),
            )
            for shape, dtype in zip(shapes, dtypes, strict=True)
        ]

    def __call__(self, *arguments: object, **keywords: object) -> Any:
        try:
            bound = self.signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise APIError(f"cannot call {self.name}{self.signature}: {error}") from None
        bound.apply_defaults()
        trace = current_trace()
        if any(stage.key == self.key for stage in trace.open_stages):
            raise APIError(f"{self.name} calls itself, which hardware cannot; write a loop")
        return _Call(self, trace, bound).result()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "stage" not in self.__dict__:
            raise AttributeError(name)
        return getattr(self.stage, name)


class _Call:
    """The body is traced once, here; each use of its value then gets a copy of those statements."""

    def __init__(self, function: Function, trace: Trace, bound: inspect.BoundArguments) -> None:
        self._function, self._trace = function, trace
        # What the caller evaluates, and the variables that stand for it inside.
        self._arguments: list[Expr] = []
        self._inside: list[Var] = []
        # The tensor that the caller passed, by the address of its parameter.
        self._passed: dict[int, View] = {}
        self._frame = Frame(owns_tensors=True, is_function=True)
        self._result_id = trace.ids.fresh()
        self._dtype = trace.override(function.key) or function.ret_dtype
        self._returned: list[Type] = []
        self._tensors: View | tuple[View, ...] | None = None
        self._is_used = False

        outer_keys, trace.keys = trace.keys, Keys(function.key)
        try:
            with trace.record() as call:
                self._record(bound)
        finally:
            trace.keys = outer_keys
        self._block = call.block

    def _record(self, bound: inspect.BoundArguments) -> None:
        function, trace, count = self._function, self._trace, len(bound.args)
        declared = zip(function.declarations(count), function.parameter_names(count), strict=True)
        function.stage = function.new_stage(count)
        with recording_stage(trace, function.stage):
            # The parameters that `_by_value` binds go out of scope here.
            with trace.record(self._frame), trace.binding({}):
                parameters = [
                    self._parameter(function.stage.parameters[name], argument, *declaration)
                    for argument, (declaration, name) in zip(bound.args, declared, strict=True)
                ]
                body, self._always_returns = record_body(
                    trace, lambda: function.body(*parameters, **bound.kwargs), self._deliver
                )
                trace.emit(*body)
            trace.emit(*self._frame.block)

    def _by_value(self, name: str, value: Value) -> Value:
        node = value.ir_node
        if not isinstance(node, Const):
            self._arguments.append(node)
            node = Symbol(name, node.dtype, loc=user_location())
            self._inside.append(Var(self._trace.ids.fresh(), node.dtype))
            self._trace.bindings[node] = self._inside[-1]
        return Value(node, value.dtype, value.raw_span)

    def _parameter(
        self,
        handle: BufferHandle,
        argument: object,
        shape: tuple[int, ...] | None,
        dtype: Type | None,
    ) -> Value | View:
        name, dtype = handle.name, self._trace.override(handle.key) or dtype
        if shape == () or (shape in (None, (1,)) and not isinstance(argument, View)):
            value = to_value(argument) if dtype is None else operators.convert(argument, dtype)
            value = self._by_value(name, value)
            return scalar(value, dtype=value.dtype) if shape == (1,) else value
        if not isinstance(argument, View) or shape not in (None, argument.shape):
            given = f"shape {argument.shape}" if isinstance(argument, View) else "a single value"
            raise APIError(
                f"{name} of {self._function.name} has shape {shape}, and was given {given}"
            )
        self._trace.symbols[handle.key].append(self._trace.buffer_id(argument.storage))
        prefix = [self._by_value(name, index) for index in argument.prefix]
        view = View(argument.storage, dtype or argument.dtype, prefix)
        self._passed[id(view)] = argument
        return view

    def _deliver(self, result: object) -> None:
        # `return hcl.mutate(...)` gives no value.
        if isinstance(result, StageHandle):
            return
        if any(isinstance(each, View) and each.shape != (1,) for each in _as_list(result)):
            self._deliver_tensors(result)
            return
        value = to_value(result) if self._dtype is None else operators.convert(result, self._dtype)
        self._returned.append(value.dtype)
        (tree,) = flatten(self._trace, [operators.node_as(value, value.dtype)])
        self._trace.emit(Store(self._result_id, (Const(0),), tree, loc=user_location()))

    def _deliver_tensors(self, result: object) -> None:
        name, tensors = self._function.name, []
        for each in _as_list(result):
            if id(each) not in self._passed and not isinstance(each, Tensor):
                raise APIError(f"{name} may return one value or whole tensors, not {each!r}")
            self._trace.outlive(each.storage, self._frame)
            tensors.append(self._passed.get(id(each), each))
        if self._tensors is not None:
            if list(map(id, tensors)) != list(map(id, _as_list(self._tensors))):
                raise APIError(f"every return of {name} must give the same tensors")
        self._tensors = tensors[0] if isinstance(result, View) else tuple(tensors)

    def result(self) -> Value | View | tuple[View, ...] | None:
        if not self._returned:
            self._emit(None, flatten(self._trace, self._arguments))
            return self._tensors
        if self._tensors is not None:
            raise APIError(
                f"{self._function.name} returns a value in one place, a tensor in another"
            )
        dtype = functools.reduce(lambda a, b: a if a == b else common_type(a, b), self._returned)
        local = {stmt.buffer.id for stmt in walk(self._block) if isinstance(stmt, Alloc)}
        has_effects = bool(buffers_written(self._block) - local - {self._result_id})
        has_effects |= any(isinstance(stmt, (Print, Assert)) for stmt in walk(self._block))
        name, arguments = self._function.name, tuple(self._arguments)
        node = Computed(name, arguments, self._emit, stored_type(dtype), has_effects=has_effects)
        return Value(replace(node, loc=user_location()), dtype)

    def _emit(self, cell: Storage | None, arguments: Sequence[Expr]) -> None:
        trace = current_trace()
        if trace is not self._trace:
            raise APIError(f"this call of {self._function.name} was made in another program")
        block = self._block
        if cell is not None:
            block = self._storing_to(block, cell)
        passed = {var.id: each for var, each in zip(self._inside, arguments, strict=True)}
        # Arguments that are plain arithmetic go straight in, so that analyses see the indices.
        direct = {var: each for var, each in passed.items() if _is_simple(each)}
        lets = (Let(var, each) for var, each in passed.items() if var not in direct)
        block = (*lets, *substitute(block, direct))
        if self._is_used:
            block, fresh = clone(block, trace.ids.fresh)
            for ids in trace.symbols.values():
                ids.extend([fresh[old] for old in ids if old in fresh])
        self._is_used = True
        trace.emit(*block)

    def _storing_to(self, block: Block, cell: Storage) -> Block:
        buffer, dtype = self._trace.buffer_id(cell), cell.dtype

        def retarget(stmt: Stmt) -> Stmt:
            if isinstance(stmt, Store) and stmt.buffer == self._result_id:
                return replace(stmt, buffer=buffer, value=make.cast(stmt.value, dtype))
            return stmt

        default = () if self._always_returns else (Store(buffer, (Const(0),), make.zero(dtype)),)
        return (*default, *rewrite(block, retarget))


def _is_simple(argument: Expr) -> bool:
    return (
        is_pure(argument) and sum(1 for _ in subexpressions(argument)) <= _LARGEST_REPEATED_ARGUMENT
    )

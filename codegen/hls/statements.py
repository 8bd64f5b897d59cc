"""IR statements as the lines of one C++ function."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from hcl.codegen.hls import buffers
from hcl.codegen.hls.code import Binding, Code, convert
from hcl.codegen.hls.expressions import Expressions
from hcl.codegen.hls.literals import comment
from hcl.codegen.hls.names import Names
from hcl.codegen.hls.printing import printf_arguments
from hcl.codegen.hls.types import BOOL, INT, CType, ctype_of, signed_type_for
from hcl.ir import make, types
from hcl.ir import stmt as s
from hcl.ir.buffer import Buffer
from hcl.ir.expr import Var
from hcl.ir.module import Module
from hcl.ir.walk import is_pure, walk
from hcl.passes.analysis.ranges import Ranges


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    buffers: tuple[Buffer, ...]
    body: s.Block
    on_device: bool
    # The host's variables that a kernel reads.
    variables: tuple[Var, ...] = ()
    # Whether it returns false when a quiet assertion fails, so that its caller stops too.
    returns_status: bool = False


def variable_type(var: Var, ranges: Ranges) -> CType:
    if var.dtype == types.INDEX:
        return signed_type_for(ranges.of(var))
    return BOOL if var.dtype == types.BOOL else ctype_of(var.dtype)


def _spelled(ctype: CType) -> str:
    return "int" if ctype == INT else str(ctype)


class Statements:
    """Collects lines. A new kind of statement needs one more case in `_statement`."""

    def __init__(
        self,
        module: Module,
        function: Function,
        kernels: Mapping[s.Block, Function],
        names: Names,
        expressions: Expressions,
    ) -> None:
        """`kernels` has the function to call for the body of each device scope."""
        self.lines: list[str] = []
        self._module, self._function, self._kernels = module, function, kernels
        self._names, self._expressions = names, expressions
        self._labels = Names()
        self._depth = 1
        self._loops: list[int] = []
        # The label after each loop or stage that a `goto` leaves, by its id.
        self._exits: dict[int, str] = {}
        self._exit_names: dict[int, str] = {}
        expressions.scalars |= buffers.scalar_buffers(function.body)

    def block(self, block: s.Block) -> None:
        for stmt in block:
            self._statement(stmt)

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    def pragmas(self, pragmas: Iterable[str]) -> None:
        if self._function.on_device:
            for pragma in pragmas:
                self.line(f"#pragma HLS {pragma}")

    def _statement(self, stmt: s.Stmt) -> None:
        expressions = self._expressions
        match stmt:
            case s.Store():
                self._store(stmt)
            case s.Let():
                self._let(stmt)
            case s.Alloc(local):
                self._alloc(local)
            case s.For():
                self._for(stmt)
            case s.While():
                label = self._labels.declare("while_loop")
                head = f"while ({expressions.condition(stmt.condition)})"
                with self._loop(stmt.id, label, head):
                    self.block(stmt.body)
            case s.If():
                self._if(stmt)
            case s.Stage():
                self._stage(stmt)
            case s.Break(target):
                self._break(target)
            case s.OnDevice():
                self._on_device(stmt)
            case s.Transfer():
                self._transfer(stmt)
            case s.Print():
                self._print(stmt)
            case s.Assert():
                self._assert(stmt)
            case _:
                raise TypeError(f"not a statement: {stmt!r}")

    @contextmanager
    def _indented(self) -> Iterator[None]:
        self._depth += 1
        with self._names.scope():
            yield
        self._depth -= 1

    @contextmanager
    def _braces(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        with self._indented():
            yield
        self.line("}")

    @contextmanager
    def _simulation_only(self) -> Iterator[None]:
        if not self._function.on_device:
            yield
            return
        if self.lines[-1:] == ["#endif"]:
            self.lines.pop()
        else:
            self.lines.append("#ifndef __SYNTHESIS__")
        yield
        self.lines.append("#endif")

    @contextmanager
    def _breakable(self, target: int, name: str, head: str) -> Iterator[None]:
        self._exit_names[target] = f"{name}_end"
        with self._braces(head):
            yield
        if target in self._exits:
            self.line(f"{self._exits[target]}:;")

    @contextmanager
    def _loop(self, loop: int, label: str, head: str) -> Iterator[None]:
        self._loops.append(loop)
        with self._breakable(loop, label, f"{label}: {head}"):
            yield
        self._loops.pop()

    def _break(self, target: int) -> None:
        if self._loops[-1:] == [target]:
            self.line("break;")
            return
        if target not in self._exits:
            self._exits[target] = self._labels.declare(self._exit_names[target])
        self.line(f"goto {self._exits[target]};")

    def _store(self, store: s.Store) -> None:
        ctype = ctype_of(store.value.dtype)
        target = self._expressions.element(store.buffer, store.indices)
        if self.lines and self.lines[-1].lstrip() == f"{ctype} {target};":
            if store.buffer in self._expressions.scalars:
                # A scalar's first value joins its declaration.
                target = self.lines.pop().strip(" ;")
        self.line(f"{target} = {self._expressions.assigned(store.value, ctype)};")

    def _let(self, let: s.Let) -> None:
        expressions = self._expressions
        ctype = variable_type(let.var, expressions.ranges)
        name = self._names.numbered("t")
        self.line(f"const {ctype} {name} = {expressions.assigned(let.value, ctype)};")
        bounds = expressions.ranges.of(let.var) if types.is_integer(let.var.dtype) else None
        expressions.variables[let.id] = Code(name, ctype, bounds)

    def _alloc(self, buffer: Buffer) -> None:
        name = self._expressions.buffers[buffer.id] = self._names.declare(buffer.name)
        is_scalar = buffer.id in self._expressions.scalars
        for line in buffers.declaration(buffer, name, is_scalar):
            self.line(line)
        if not is_scalar:
            self.pragmas(buffers.partition_pragmas(buffer, name))

    def _for(self, loop: s.For) -> None:
        expressions, ranges = self._expressions, self._expressions.ranges
        ctype = signed_type_for(ranges.of(loop.start), ranges.of(loop.stop))
        with self._names.scope():
            name = self._names.declare(loop.name)
            setup = f"{_spelled(ctype)} {name} = {expressions.assigned(loop.start, ctype)}"
            if is_pure(loop.stop):
                bound = expressions.value(loop.stop)
                is_plain = bound.ctype.is_native and bound.ctype.signed
                stop = (bound if is_plain else convert(bound, ctype)).at_least(Binding.SUM)
            else:
                # The body may change what the bound reads.
                stop = self._names.declare(f"{name}_stop")
                setup += f", {stop} = {expressions.assigned(loop.stop, ctype)}"
            expressions.variables[loop.id] = Code(name, ctype, ranges.of(loop.var))
            head = f"for ({setup}; {name} < {stop}; {name}++)"
            with self._loop(loop.id, self._labels.declare(loop.name), head):
                self.pragmas(_loop_pragmas(loop))
                self.block(loop.body)

    def _if(self, branch: s.If) -> None:
        opening = "if"
        otherwise: s.Block = (branch,)
        while len(otherwise) == 1 and isinstance(link := otherwise[0], s.If):
            self.line(f"{opening} ({self._expressions.condition(link.condition)}) {{")
            with self._indented():
                self.block(link.then)
            opening, otherwise = "} else if", link.otherwise
        if otherwise:
            self.line("} else {")
            with self._indented():
                self.block(otherwise)
        self.line("}")

    def _stage(self, stage: s.Stage) -> None:
        if stage.name:
            if self._depth == 1 and self.lines and not self.lines[-1].lstrip().startswith("//"):
                self.lines.append("")
            self.line(comment(f"Stage {stage.name}"))
        if any(isinstance(each, s.Break) and each.target == stage.id for each in walk(stage.body)):
            # The braces keep the `goto` from jumping past a declaration.
            with self._breakable(stage.id, stage.name or "block", ""):
                self.block(stage.body)
        else:
            self.block(stage.body)

    def _on_device(self, scope: s.OnDevice) -> None:
        if self._function.on_device:
            self.block(scope.body)
            return
        kernel, expressions = self._kernels[scope.body], self._expressions
        arguments = [expressions.buffers[buffer.id] for buffer in kernel.buffers]
        arguments += [expressions.variables[var.id].text for var in kernel.variables]
        invocation = f"{kernel.name}({', '.join(arguments)})"
        self.line(f"if (!{invocation}) return;" if kernel.returns_status else f"{invocation};")

    def _transfer(self, transfer: s.Transfer) -> None:
        """Consecutive addresses under a pipelined innermost loop, from which HLS infers a burst."""
        expressions, ends = self._expressions, (transfer.target, transfer.source)
        shape = self._module.buffers[transfer.source].shape
        target_name = expressions.buffers[transfer.target]
        with self._names.scope(), ExitStack() as loops:
            subscripts = ""
            for extent in shape:
                if extent == 1:
                    subscripts += "[0]"
                    continue
                i, label = self._names.numbered("i"), self._labels.declare(f"copy_{target_name}")
                counter = _spelled(signed_type_for((0, extent)))
                head = f"{label}: for ({counter} {i} = 0; {i} < {extent}; {i}++)"
                loops.enter_context(self._braces(head))
                subscripts += f"[{i}]"
            if max(shape) > 1:
                self.pragmas(["pipeline II=1"])
            target, source = (
                expressions.buffers[end] + ("" if end in expressions.scalars else subscripts)
                for end in ends
            )
            self.line(f"{target} = {source};")

    def _print(self, stmt: s.Print | s.Assert) -> None:
        if stmt.format:
            arguments = printf_arguments(stmt.format, stmt.values, self._expressions)
            with self._simulation_only():
                self.line(f"std::printf({arguments});")

    def _assert(self, check: s.Assert) -> None:
        head = f"if ({self._expressions.condition(make.negate(check.condition))})"
        if check.raises:
            arguments = printf_arguments(check.format or "\n", check.values, self._expressions)
            with self._simulation_only(), self._braces(head):
                self.line(f"std::fprintf(stderr, {arguments});")
                self.line("std::exit(EXIT_FAILURE);")
        else:
            with self._braces(head):
                self._print(check)
                self.line("return false;" if self._function.returns_status else "return;")


def _loop_pragmas(loop: s.For) -> Iterator[str]:
    if pipeline := loop.hint("pipeline"):
        yield f"pipeline II={pipeline.amount}"
    if unroll := loop.hint("unroll"):
        yield f"unroll factor={unroll.amount}" if unroll.amount else "unroll"

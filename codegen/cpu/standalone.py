"""Makes an object file: the JIT's code, plus LLVM IR that allocates, prints and reports faults."""

from __future__ import annotations

import os
from dataclasses import dataclass
from enum import IntEnum
from string import Template

from hcl.codegen.cpu.emitter import emit_program
from hcl.codegen.formatting import error_prints, fixed_text, spell_out_prints
from hcl.codegen.llvm.abi import CACHE_LINE, ENTRY, MAX_THREADS, Program, Slot, whole_lines
from hcl.codegen.llvm.jit import compile_object
from hcl.codegen.llvm.kernel import is_worth_optimizing
from hcl.codegen.llvm.threads import SPAWNING
from hcl.ir.expr import Checked, Node
from hcl.ir.interp import faults
from hcl.ir.module import Module
from hcl.ir.stmt import Assert, Pop, Print, Push
from hcl.passes.analysis.work import code_size


class Status(IntEnum):
    """What the function returns."""

    OK = 0
    ASSERTION_FAILED = 1
    OUT_OF_RANGE = 2
    DIVISION_BY_ZERO = 3
    OUT_OF_MEMORY = 4


@dataclass(frozen=True, slots=True)
class _Site:
    """What a print or a fault writes, and the status if the run stops there."""

    # With None, it writes the byte that it is given.
    text: bytes | None
    status: Status = Status.OK
    is_for_stderr: bool = False
    starts_with_index: bool = False


# A small kernel may be called often. Long code that repeats little can take the optimiser minutes.
_ALWAYS_OPTIMIZED = 400
_PUBLIC = "hcl.public"
# A site is {text, size, is for stderr, starts with the index, status}. Site 0 is the end of a run
# that nothing stopped.
_RUNTIME = Template("""
%hcl.site = type { ptr, i64, i1, i1, i32 }
@hcl.sites = private constant [$site_count x %hcl.site] [$sites]
@hcl.byte = private constant [3 x i8] c"%c\\00"
@hcl.index = private constant [11 x i8] c"index %lld\\00"
@hcl.setting = private constant [16 x i8] c"HCL_NUM_THREADS\\00"
declare i32 @putchar(i32)
declare i32 @dprintf(i32, ptr, ...)
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare ptr @getenv(ptr)
declare i64 @strtol(ptr, ptr, i32)
declare i64 @sysconf(i32)

define internal i32 @hcl.output(i64 %number, ptr %values) {
entry:
  %row = getelementptr %hcl.site, ptr @hcl.sites, i64 %number
  %site = load %hcl.site, ptr %row
  %fixed = extractvalue %hcl.site %site, 0
  %size = extractvalue %hcl.site %site, 1
  %is_error = extractvalue %hcl.site %site, 2
  %is_byte = icmp eq ptr %fixed, null
  %text = select i1 %is_byte, ptr %values, ptr %fixed
  br label %head
head:
  %at = phi i64 [0, %entry], [%next, %out], [%next, %error]
  %remains = icmp slt i64 %at, %size
  br i1 %remains, label %body, label %done
body:
  %next = add i64 %at, 1
  %place = getelementptr i8, ptr %text, i64 %at
  %byte = load i8, ptr %place
  %character = zext i8 %byte to i32
  br i1 %is_error, label %error, label %out
out:
  call i32 @putchar(i32 %character)
  br label %head
error:
  call i32 (i32, ptr, ...) @dprintf(i32 2, ptr @hcl.byte, i32 %character)
  br label %head
done:
  ret i32 0
}

define internal i32 @hcl.print(ptr %record) {
  %number = load i64, ptr %record
  %values = getelementptr i64, ptr %record, i64 1
  %status = call i32 @hcl.output(i64 %number, ptr %values)
  ret i32 %status
}

define internal i32 @hcl.finish(i64 %number, i64 %index) {
entry:
  %row = getelementptr %hcl.site, ptr @hcl.sites, i64 %number
  %site = load %hcl.site, ptr %row
  %has_index = extractvalue %hcl.site %site, 3
  br i1 %has_index, label %indexed, label %rest
indexed:
  call i32 (i32, ptr, ...) @dprintf(i32 2, ptr @hcl.index, i64 %index)
  br label %rest
rest:
  call i32 @hcl.output(i64 %number, ptr null)
  %status = extractvalue %hcl.site %site, 4
  ret i32 %status
}

define internal i64 @hcl.threads() {
entry:
  %setting = call ptr @getenv(ptr @hcl.setting)
  %is_set = icmp ne ptr %setting, null
  br i1 %is_set, label %read, label %count
read:
  %asked = call i64 @strtol(ptr %setting, ptr null, i32 10)
  %is_valid = icmp sgt i64 %asked, 0
  br i1 %is_valid, label %done, label %count
count:
  %online = call i64 @sysconf(i32 $processors_online)
  %is_known = icmp sgt i64 %online, 0
  %cores = select i1 %is_known, i64 %online, i64 1
  br label %done
done:
  %wanted = phi i64 [%asked, %read], [%cores, %count]
  %is_many = icmp sgt i64 %wanted, $most_threads
  %threads = select i1 %is_many, i64 $most_threads, i64 %wanted
  ret i64 %threads
}

define i32 @$public($parameters) {
entry:
  %state = alloca [$words x i64]
  %threads = $threads
  %private = mul i64 %threads, $private_bytes
  %size = add i64 %private, $shared_bytes
  %memory = $allocation
  %is_missing = icmp eq ptr %memory, null
  br i1 %is_missing, label %fail, label %run
fail:
  %no_memory = call i32 @hcl.finish(i64 $no_memory, i64 0)
  ret i32 %no_memory
run:
  %address = ptrtoint ptr %memory to i64
  %below = sub i64 0, %address
  %skip = and i64 %below, $line_mask
  %scratch = getelementptr i8, ptr %memory, i64 %skip
  $setup
  call void @$entry(ptr %state)
  $release
  %stopped = load i64, ptr %word$fault_site
  %index = load i64, ptr %word$fault_value
  %status = call i32 @hcl.finish(i64 %stopped, i64 %index)
  ret i32 %status
}
""")


def object_file(module: Module, name: str) -> bytes:
    """Exports `int name(...)`, which takes a pointer for each parameter and returns a Status."""
    program = emit_program(spelled := spell_out_prints(module), is_interruptible=False)
    optimize = code_size(module.body) <= _ALWAYS_OPTIMIZED or is_worth_optimizing(module)
    text = program.text + _wrapper(program, len(module.params), error_prints(spelled))
    return compile_object(text, _PUBLIC, name, optimize=optimize)


def _wrapper(program: Program, parameters: int, errors: set[int]) -> str:
    constants: list[str] = []

    def constant(data: bytes, alignment: int = 1) -> str:
        symbol, escaped = f"@hcl.data{len(constants)}", "\\" * bool(data) + data.hex("\\")
        kind = f"[{len(data)} x i8]"
        constants.append(f'{symbol} = private constant {kind} c"{escaped}", align {alignment}')
        return symbol

    def row(site: _Site) -> str:
        text = site.text
        where = "ptr null, i64 1" if text is None else f"ptr {constant(text)}, i64 {len(text)}"
        flags = f"i1 {site.is_for_stderr:d}, i1 {site.starts_with_index:d}"
        return f"%hcl.site {{ {where}, {flags}, i32 {site.status} }}"

    no_memory = _Site(b"there is not enough memory\n", Status.OUT_OF_MEMORY, is_for_stderr=True)
    own = (_site_of(node, id(node) in errors) for node in program.sites)
    sites = [row(site) for site in (_Site(b""), *own, no_memory)]
    words = {slot.value: "i64 0" for slot in Slot}
    words |= {Slot.THREADS: "i64 %threads", Slot.OUTPUT: "ptr @hcl.print"}
    if program.uses_threads:
        words[Slot.PARALLEL] = "ptr @hcl_spawn"
        constants.append(SPAWNING)
    setup, shared, private = [], 0, 0
    for at, region in enumerate(program.regions):
        pointer = f"%region{at}"
        if region.size is not None:
            setup += [
                f"%before{at} = mul i64 %threads, {private}",
                f"%offset{at} = add i64 %before{at}, {shared}",
                f"{pointer} = getelementptr i8, ptr %scratch, i64 %offset{at}",
            ]
            private += whole_lines(region.size) * region.per_thread
            shared += whole_lines(region.size) * (not region.per_thread)
        elif region.buffer.data is not None:
            pointer = constant(region.buffer.data, CACHE_LINE)
        words[len(Slot) + at] = f"ptr {pointer}"
    for at, value in words.items():
        setup += [
            f"%word{at:d} = getelementptr i64, ptr %state, i64 {at:d}",
            f"store {value}, ptr %word{at:d}",
        ]
    allocates = bool(shared or private)
    return "\n".join(constants) + _RUNTIME.substitute(
        site_count=len(sites),
        sites=", ".join(sites),
        no_memory=len(sites) - 1,
        processors_online=os.sysconf_names["SC_NPROCESSORS_ONLN"],
        most_threads=MAX_THREADS,
        public=_PUBLIC,
        parameters=", ".join(f"ptr %region{at}" for at in range(parameters)),
        words=len(words),
        threads="call i64 @hcl.threads()" if program.uses_threads else "add i64 1, 0",
        private_bytes=private,
        shared_bytes=shared + CACHE_LINE,
        allocation="call ptr @calloc(i64 %size, i64 1)" if allocates else "alloca i8",
        line_mask=CACHE_LINE - 1,
        setup="\n  ".join(setup),
        entry=ENTRY,
        release="call void @free(ptr %memory)" * allocates,
        fault_site=Slot.FAULT_SITE.value,
        fault_value=Slot.FAULT_VALUE.value,
    )


def _site_of(node: Node, is_error: bool) -> _Site:
    """An assertion's message has been printed before it stops the program."""
    if isinstance(node, Print):
        text = None if node.values else fixed_text(node)
        return _Site(text, is_for_stderr=is_error)
    if isinstance(node, Assert):
        return _Site(b"", Status.ASSERTION_FAILED if node.raises else Status.OK, is_for_stderr=True)
    status = Status.OUT_OF_RANGE
    if isinstance(node, Checked):
        whole = faults.out_of_range(0, node.extent, node.label, None).message
        message = whole.removeprefix("index 0")
    elif isinstance(node, (Push, Pop)):
        message = faults.fifo_misused(node).message
    else:
        message, status = faults.division_by_zero(None).message, Status.DIVISION_BY_ZERO
    text = f"{message}\n".encode("utf-8", "backslashreplace")
    return _Site(text, status, is_for_stderr=True, starts_with_index=isinstance(node, Checked))

"""The run-time support, in LLVM IR, that shares a parallel loop out among threads.

Threads take chunks of iterations from a shared counter. The pool keeps its threads between loops.
`SPAWN` makes them for each loop, which serves object files, and loops that find the pool busy.
"""

from __future__ import annotations

from typing import NamedTuple

from hcl.codegen.llvm.abi import MAX_THREADS, Slot
from hcl.codegen.llvm.builder import Builder, Val, constant
from hcl.codegen.llvm.polling import handle_poll
from hcl.codegen.llvm.words import Variable, Word, state
from hcl.ir.types import BOOL, INDEX, INT32

SPAWN, POOL_ENTRY, POOL_RESET = "hcl_spawn", "hcl_pooled", "hcl_reset"
_CHUNKS_PER_THREAD = 16
# A thread with nothing to do yields this often before it sleeps.
_YIELDS = 300
# The parameters of the function in `Slot.PARALLEL`.
_LOOP = "ptr %task, ptr %environment, i64 %from, i64 %to, ptr %state"
_ZERO = constant(0, INDEX)
_COUNTS = "@busy", "@members", "@sleepers", "@vacancies"
_MUTEX, _WAKEUP = "ptr @mutex", "ptr @wakeup"


class _Job(NamedTuple):
    """The words that the threads of one loop share. Its address is that of the first."""

    task: Variable
    environment: Variable
    state: Variable
    next_iteration: Variable
    stop: Variable
    chunk: Variable
    next_worker: Variable
    finished: Variable

    @staticmethod
    def at(b: Builder, pointer: str) -> _Job:
        return _Job(*map(Variable(b, pointer).at, range(len(_Job._fields))))


def _update(shared: Variable, op: str, operand: Val | int, order: str = "seq_cst") -> Word:
    """An atomic read-modify-write. Gives the value from before it."""
    b = shared.b
    return Word(b.assign(f"atomicrmw {op} {shared}, {Word.of(b, operand)} {order}"), INDEX, b=b)


def _create_thread(b: Builder, handle: Variable, function: str, argument: object) -> Word:
    """Gives whether that failed."""
    error = b.call_c("i32", "pthread_create", handle, "ptr null", f"ptr {function}", argument)
    return Word(error, INT32, b=b).differs_from(0)


def _worker(b: Builder) -> str:
    job = _Job.at(b, "%job")
    task, environment, slots = job.task.target(), job.environment.target(), job.state.target()
    stop, chunk = job.stop.get(), job.chunk.get()
    worker = _update(job.next_worker, "add", 1, "monotonic")
    b.fall_into(take := b.fresh("b"))
    first = _update(job.next_iteration, "add", chunk, "monotonic")
    with b.when(slots.at(Slot.FAULT_SITE).get_atomic("monotonic").equals(0) & (first < stop)):
        end = stop.min(first + chunk)
        b.line(f"call void {task.pointer}({environment}, {first}, {end}, {worker})")
        b.jump(take)
    _update(job.finished, "add", 1)
    return b.define("internal ptr @hcl_worker(ptr %job)", "ret ptr null")


def _new_job(b: Builder) -> tuple[_Job, Word]:
    """The job for the parameters in `_LOOP`, and how many threads may help the caller."""
    job, allowed = _Job.at(b, b.stack(8 * len(_Job._fields))), state(b, Slot.THREADS).get()
    first, stop = Word("%from", INDEX, b=b), Word("%to", INDEX, b=b)
    job.task.point_to("%task")
    job.environment.point_to("%environment")
    job.state.point_to("%state")
    job.next_iteration.set(first)
    job.stop.set(stop)
    share = b.op("sdiv", stop - first, allowed * _CHUNKS_PER_THREAD)
    job.chunk.set(b.intrinsic("smax", share, 1))
    return job, allowed.min(stop - first) - 1


def _await(b: Builder, job: _Job, helpers: Word) -> None:
    """Waits for the caller's helpers, and meanwhile polls for signals."""
    tries = Variable.local(b)
    with b.as_long_as(lambda: job.finished.get_atomic() <= helpers):
        b.call_c("i32", "sched_yield")
        tries.add(1)
        with b.when(tries.get() >= 10 * _YIELDS):
            b.call_c("i32", "usleep", "i32 50")
            handle_poll(b)


def _spawn(b: Builder) -> str:
    (job, helpers), made = _new_job(b), Variable.local(b)
    handles, work = Variable(b, b.stack_for(f"[{MAX_THREADS} x i64]")), b.fresh("b")
    with b.counting(_ZERO, helpers) as at:
        with b.when(_create_thread(b, handles.at(at), "@hcl_worker", job.task)):
            b.jump(work)
        made.add(1)
    b.fall_into(work)
    b.assign(f"call ptr @hcl_worker({job.task})")
    _await(b, job, made.get())
    with b.counting(_ZERO, made.get()) as at:
        b.call_c("i32", "pthread_join", handles.at(at).get(), "ptr null")
    return b.define(f"internal void @{SPAWN}({_LOOP})")


def define_spawn(declarations: set[str]) -> list[str]:
    return [define(Builder(declarations)) for define in (_worker, _spawn)]


def _reset(b: Builder) -> str:
    b.call_c("i32", "pthread_mutex_init", _MUTEX, "ptr null")
    b.call_c("i32", "pthread_cond_init", _WAKEUP, "ptr null")
    for name in _COUNTS:
        Variable(b, name).set(0)
    return b.define(f"void @{POOL_RESET}()")


def _member(b: Builder) -> str:
    """A loop announces how many helper threads it can use, and each idle one claims a vacancy."""
    sleepers, vacancies = Variable(b, "@sleepers"), Variable(b, "@vacancies")
    tries = Variable.local(b)
    b.fall_into(look := b.fresh("b"))
    with b.when((free := vacancies.get_atomic()) > 0):
        outcome = b.assign(f"cmpxchg {vacancies}, {free}, {free - 1} seq_cst seq_cst")
        with b.when(b.value(f"extractvalue {{ i64, i1 }} {outcome}, 1", BOOL)):
            b.assign(f"call ptr @hcl_worker({Variable(b, '@current').target()})")
            tries.set(0)
        b.jump(look)
    b.call_c("i32", "sched_yield")
    tries.add(1)
    with b.when(tries.get() >= _YIELDS):
        b.call_c("i32", "pthread_mutex_lock", _MUTEX)
        _update(sleepers, "add", 1)
        with b.when(vacancies.get_atomic() <= 0):
            b.call_c("i32", "pthread_cond_wait", _WAKEUP, _MUTEX)
        _update(sleepers, "sub", 1)
        b.call_c("i32", "pthread_mutex_unlock", _MUTEX)
        tries.set(0)
    return b.define("internal ptr @hcl_member(ptr %unused)", f"br label %{look}")


def _pooled(b: Builder) -> str:
    busy, members, sleepers, vacancies = (Variable(b, name) for name in _COUNTS)
    with b.when(is_taken := _update(busy, "xchg", 1).differs_from(0)):
        b.line(f"call void @{SPAWN}({_LOOP})")
    b.return_if(is_taken)
    (job, helpers), offer = _new_job(b), b.fresh("b")
    with b.as_long_as(lambda: members.get() < helpers):
        with b.when(_create_thread(b, Variable.local(b), "@hcl_member", "ptr null")):
            b.jump(offer)
        members.add(1)
    b.fall_into(offer)
    Variable(b, "@current").point_to(job.task.pointer)
    _update(vacancies, "xchg", helpers)
    with b.counting(_ZERO, sleepers.get_atomic().min(helpers)):
        b.call_c("i32", "pthread_mutex_lock", _MUTEX)
        b.call_c("i32", "pthread_cond_signal", _WAKEUP)
        b.call_c("i32", "pthread_mutex_unlock", _MUTEX)
    b.assign(f"call ptr @hcl_worker({job.task})")
    _await(b, job, helpers - _update(vacancies, "xchg", 0))
    _update(busy, "xchg", 0)
    return b.define(f"void @{POOL_ENTRY}({_LOOP})")


def pool_text() -> str:
    declarations = {
        f"{name} = internal global [128 x i8] zeroinitializer, align 64"
        for name in ("@mutex", "@wakeup", "@current", *_COUNTS)
    }
    functions = [define(Builder(declarations)) for define in (_reset, _member, _pooled)]
    functions += define_spawn(declarations)
    return "\n".join([*sorted(declarations), *functions])

"""The run-time support for parallel loops.

Threads are made for each loop and take chunks from a shared counter. With no pool to outlive a
call, there is nothing to break across `fork`.
"""

from collections.abc import Mapping, Sequence

from hcl.codegen.cpu.abi import MAX_THREADS, Slot
from hcl.codegen.cpu.builder import Builder, Val

_CHUNKS_PER_THREAD = 16

# A job is {task, environment, next iteration, stop, chunk, state, next worker number}.
RUNTIME = f"""
%job = type {{ ptr, ptr, i64, i64, i64, ptr, i64 }}
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)

define internal ptr @hcl_worker(ptr %job) {{
entry:
  %fields = load {{ ptr, ptr }}, ptr %job
  %task = extractvalue {{ ptr, ptr }} %fields, 0
  %environment = extractvalue {{ ptr, ptr }} %fields, 1
  %next = getelementptr %job, ptr %job, i32 0, i32 2
  %stop_field = getelementptr %job, ptr %job, i32 0, i32 3
  %chunk_field = getelementptr %job, ptr %job, i32 0, i32 4
  %state_field = getelementptr %job, ptr %job, i32 0, i32 5
  %numbers = getelementptr %job, ptr %job, i32 0, i32 6
  %stop = load i64, ptr %stop_field
  %chunk = load i64, ptr %chunk_field
  %state = load ptr, ptr %state_field
  %fault = getelementptr i64, ptr %state, i64 {Slot.FAULT_SITE}
  %worker = atomicrmw add ptr %numbers, i64 1 monotonic
  br label %take
take:
  %from = atomicrmw add ptr %next, i64 %chunk monotonic
  %site = load atomic i64, ptr %fault monotonic, align 8
  %healthy = icmp eq i64 %site, 0
  %remains = icmp slt i64 %from, %stop
  %go = and i1 %healthy, %remains
  br i1 %go, label %run, label %done
run:
  %end = add i64 %from, %chunk
  %short = icmp slt i64 %stop, %end
  %to = select i1 %short, i64 %stop, i64 %end
  call void %task(ptr %environment, i64 %from, i64 %to, i64 %worker)
  br label %take
done:
  ret ptr null
}}

define internal void @hcl_parallel(
    ptr %task, ptr %environment, i64 %start, i64 %stop, ptr %state) {{
entry:
  %job = alloca %job, align 64
  %handles = alloca [{MAX_THREADS} x i64]
  %threads_field = getelementptr i64, ptr %state, i64 {Slot.THREADS}
  %allowed = load i64, ptr %threads_field
  %count = sub i64 %stop, %start
  %few = icmp slt i64 %count, %allowed
  %threads = select i1 %few, i64 %count, i64 %allowed
  %helpers = sub i64 %threads, 1
  %shares = mul i64 %allowed, {_CHUNKS_PER_THREAD}
  %share = sdiv i64 %count, %shares
  %tiny = icmp slt i64 %share, 1
  %chunk = select i1 %tiny, i64 1, i64 %share
  %with_task = insertvalue %job zeroinitializer, ptr %task, 0
  %with_environment = insertvalue %job %with_task, ptr %environment, 1
  %with_start = insertvalue %job %with_environment, i64 %start, 2
  %with_stop = insertvalue %job %with_start, i64 %stop, 3
  %with_chunk = insertvalue %job %with_stop, i64 %chunk, 4
  %whole = insertvalue %job %with_chunk, ptr %state, 5
  store %job %whole, ptr %job
  br label %spawn
spawn:
  %made = phi i64 [0, %entry], [%more, %create]
  %wanted = icmp slt i64 %made, %helpers
  br i1 %wanted, label %create, label %work
create:
  %handle = getelementptr i64, ptr %handles, i64 %made
  %error = call i32 @pthread_create(ptr %handle, ptr null, ptr @hcl_worker, ptr %job)
  %more = add i64 %made, 1
  %created = icmp eq i32 %error, 0
  br i1 %created, label %spawn, label %work
work:
  call ptr @hcl_worker(ptr %job)
  br label %wait
wait:
  %joined = phi i64 [0, %work], [%following, %join]
  %running = icmp slt i64 %joined, %made
  br i1 %running, label %join, label %done
join:
  %slot = getelementptr i64, ptr %handles, i64 %joined
  %thread = load i64, ptr %slot
  call i32 @pthread_join(i64 %thread, ptr null)
  %following = add i64 %joined, 1
  br label %wait
done:
  ret void
}}
"""


def fork(
    caller: Builder,
    worker: Builder,
    number: int,
    given: Sequence[tuple[str, str, str]],
    private: Mapping[str, int | None],
    start: Val,
    stop: Val,
) -> list[str]:
    """Has `caller` run `worker`, a function of `%from` and `%to`, on threads. Returns definitions.

    `given` has the name inside, the type and the caller's value of each thing that the worker
    needs. Those in `private` are scratch memory, with so many bytes for each thread.
    """
    layout = f"{{ {', '.join(kind for _, kind, _ in given)} }}"
    environment, task = caller.stack_for(layout), Builder(caller.declarations)
    arguments, parameters = [], []
    for at, (name, kind, value) in enumerate(given):
        caller.line(f"store {kind} {value}, ptr {caller.member(layout, environment, at)}")
        loaded = task.assign(f"load {kind}, ptr {task.member(layout, '%environment', at)}")
        if name in private:
            loaded = task.assign(f"getelementptr [{private[name]} x i8], ptr {loaded}, i64 %worker")
        arguments.append(f"{kind} {loaded}")
        parameters.append(f"{kind}{' noalias' * (kind == 'ptr' and name != '%state')} {name}")
    span = "i64 %from, i64 %to"
    task.line(f"call void @range{number}({', '.join(arguments)}, {span})")
    job = f"ptr @task{number}, ptr {environment}, {start}, {stop}"
    caller.line(f"call void @hcl_parallel({job}, ptr %state)")
    return [
        worker.define(f"internal void @range{number}({', '.join(parameters)}, {span}) noinline #0"),
        task.define(f"internal void @task{number}(ptr %environment, {span}, i64 %worker)"),
    ]

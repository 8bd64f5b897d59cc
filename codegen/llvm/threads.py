"""The run-time support, in LLVM IR, that shares a parallel loop out among threads.

Threads take chunks of iterations from a shared counter. `POOL` keeps its threads between loops.
`SPAWNING` makes them for each loop, which serves object files, and loops that find the pool busy.
"""

from __future__ import annotations

from hcl.codegen.llvm.abi import MAX_THREADS, Slot
from hcl.codegen.llvm.polling import HANDLE_POLL

_CHUNKS_PER_THREAD = 16
# A thread with nothing to do yields this often before it sleeps.
_YIELDS = 300

# A job is {task, environment, next iteration, stop, chunk, state, next worker number, finished}.
SPAWNING = f"""{HANDLE_POLL}
%job = type {{ ptr, ptr, i64, i64, i64, ptr, i64, i64 }}
declare i32 @sched_yield()
declare i32 @usleep(i32)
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
  %no_fault = icmp eq i64 %site, 0
  %remains = icmp slt i64 %from, %stop
  %go = and i1 %no_fault, %remains
  br i1 %go, label %run, label %done
run:
  %end = add i64 %from, %chunk
  %short = icmp slt i64 %stop, %end
  %to = select i1 %short, i64 %stop, i64 %end
  call void %task(ptr %environment, i64 %from, i64 %to, i64 %worker)
  br label %take
done:
  %finished = getelementptr %job, ptr %job, i32 0, i32 7
  atomicrmw add ptr %finished, i64 1 seq_cst
  ret ptr null
}}

; Waits for the caller's helpers, and meanwhile polls for signals.
define internal void @hcl_await(ptr %job, i64 %helpers, ptr %state) {{
entry:
  %counter = getelementptr %job, ptr %job, i32 0, i32 7
  br label %wait
wait:
  %tries = phi i64 [0, %entry], [%more, %yield], [%tries, %sleep]
  %finished = load atomic i64, ptr %counter seq_cst, align 8
  %is_over = icmp sgt i64 %finished, %helpers
  br i1 %is_over, label %done, label %yield
yield:
  call i32 @sched_yield()
  %more = add i64 %tries, 1
  %keeps_spinning = icmp slt i64 %more, {10 * _YIELDS}
  br i1 %keeps_spinning, label %wait, label %sleep
sleep:
  call i32 @usleep(i32 50)
  call i1 @hcl_handle_poll(ptr %state)
  br label %wait
done:
  ret void
}}

; Fills in a job, and returns how many threads may help the caller.
define internal i64 @hcl_plan(
    ptr %job, ptr %task, ptr %environment, i64 %start, i64 %stop, ptr %state) {{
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
  ret i64 %helpers
}}

define internal void @hcl_spawn(ptr %task, ptr %environment, i64 %start, i64 %stop, ptr %state) {{
entry:
  %job = alloca %job, align 64
  %handles = alloca [{MAX_THREADS} x i64]
  %helpers = call i64 @hcl_plan(
      ptr %job, ptr %task, ptr %environment, i64 %start, i64 %stop, ptr %state)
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
  call void @hcl_await(ptr %job, i64 %made, ptr %state)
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

POOL_ENTRY, POOL_RESET = "hcl_pooled", "hcl_reset"
# A loop announces how many helper threads it can use, and each idle thread claims a vacancy.
POOL = f"""{SPAWNING}
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)
@mutex = internal global [128 x i8] zeroinitializer, align 64
@wakeup = internal global [128 x i8] zeroinitializer, align 64
@busy = internal global i64 0
@members = internal global i64 0
@sleepers = internal global i64 0
@vacancies = internal global i64 0, align 64
@current = internal global ptr null

define void @{POOL_RESET}() {{
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @wakeup, ptr null)
  store i64 0, ptr @busy
  store i64 0, ptr @members
  store i64 0, ptr @sleepers
  store i64 0, ptr @vacancies
  ret void
}}

define internal ptr @hcl_member(ptr %unused) {{
entry:
  br label %look
look:
  %tries = phi i64 [0, %entry], [0, %work], [0, %awake], [%tries, %claim], [%more, %idle]
  %free = load atomic i64, ptr @vacancies seq_cst, align 8
  %offered = icmp sgt i64 %free, 0
  br i1 %offered, label %claim, label %idle
claim:
  %fewer = sub i64 %free, 1
  %outcome = cmpxchg ptr @vacancies, i64 %free, i64 %fewer seq_cst seq_cst
  %joined = extractvalue {{ i64, i1 }} %outcome, 1
  br i1 %joined, label %work, label %look
work:
  %job = load ptr, ptr @current
  call ptr @hcl_worker(ptr %job)
  br label %look
idle:
  call i32 @sched_yield()
  %more = add i64 %tries, 1
  %keeps_spinning = icmp slt i64 %more, {_YIELDS}
  br i1 %keeps_spinning, label %look, label %retire
retire:
  call i32 @pthread_mutex_lock(ptr @mutex)
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  %late = load atomic i64, ptr @vacancies seq_cst, align 8
  %wanted = icmp sgt i64 %late, 0
  br i1 %wanted, label %awake, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr @wakeup, ptr @mutex)
  br label %awake
awake:
  atomicrmw sub ptr @sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %look
}}

define void @{POOL_ENTRY}(ptr %task, ptr %environment, i64 %start, i64 %stop, ptr %state) {{
entry:
  %job = alloca %job, align 64
  %handle = alloca i64
  %was_busy = atomicrmw xchg ptr @busy, i64 1 seq_cst
  %is_ours = icmp eq i64 %was_busy, 0
  br i1 %is_ours, label %plan, label %elsewhere
elsewhere:
  call void @hcl_spawn(ptr %task, ptr %environment, i64 %start, i64 %stop, ptr %state)
  ret void
plan:
  %helpers = call i64 @hcl_plan(
      ptr %job, ptr %task, ptr %environment, i64 %start, i64 %stop, ptr %state)
  br label %count
count:
  %members = load i64, ptr @members
  %is_short = icmp slt i64 %members, %helpers
  br i1 %is_short, label %create, label %offer
create:
  %error = call i32 @pthread_create(ptr %handle, ptr null, ptr @hcl_member, ptr null)
  %is_created = icmp eq i32 %error, 0
  %created = zext i1 %is_created to i64
  %grown = add i64 %members, %created
  store i64 %grown, ptr @members
  br i1 %is_created, label %count, label %offer
offer:
  store ptr %job, ptr @current
  store atomic i64 %helpers, ptr @vacancies seq_cst, align 8
  %asleep = load atomic i64, ptr @sleepers seq_cst, align 8
  br label %wake
wake:
  %woken = phi i64 [0, %offer], [%next, %signal]
  %some_sleep = icmp slt i64 %woken, %asleep
  %some_wanted = icmp slt i64 %woken, %helpers
  %go_on = and i1 %some_sleep, %some_wanted
  br i1 %go_on, label %signal, label %work
signal:
  call i32 @pthread_mutex_lock(ptr @mutex)
  call i32 @pthread_cond_signal(ptr @wakeup)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  %next = add i64 %woken, 1
  br label %wake
work:
  call ptr @hcl_worker(ptr %job)
  %unclaimed = atomicrmw xchg ptr @vacancies, i64 0 seq_cst
  %joined = sub i64 %helpers, %unclaimed
  call void @hcl_await(ptr %job, i64 %joined, ptr %state)
  store atomic i64 0, ptr @busy seq_cst, align 8
  ret void
}}
"""

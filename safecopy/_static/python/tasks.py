"""`await`, and asyncio's tasks.

A task starts when the code that made it next *suspends*, at an `await` that lets the event loop
run. The task is then interpreted to its end in one go, but others see only what is certain:

- What it queues before its own first suspension is in flight for them, until they await the task.
  A test of any value ends that too, since the value may be a flag that the task sets.
- What it does later, they see only once they have awaited it. From that suspension on, the task is
  not checked against their work either, since they may wait for it at any time.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ..accesses import unknown_code
from ..libraries import dispatch
from ..state.conditions import FALSE, TRUE, Condition
from ..state.frames import CANCELLED, TIMED_OUT, JumpKind, Node
from ..state.in_flight import ANY_TEST, UNKNOWN, Access, InFlight
from ..state.machine import Machine
from ..state.resources import Waitable
from ..state.tasks import Awaitable, Run, Task
from ..state.values import NONE, Arguments, Suspended, Value

MAX_RESUMED = 4  # of tasks that start together, how many are checked against the later ones


def run_await(m: Machine, node: ast.Await) -> Value:
    return wait(m, m.evaluate(node.value), node, may_be_future(node.value))


def may_be_future(node: ast.expr) -> bool:
    """Another task may complete a future once it has waited. A call gives a new object instead."""
    return not isinstance(node, ast.Call)


def wait(m: Machine, awaited: Value, node: Node, is_future: bool = False) -> Value:
    def one(value: Value) -> Value:
        if isinstance(value, Suspended):
            return m.call(value, Arguments([]), node)
        if isinstance(value, Task):
            return join(m, [value])[0]
        if isinstance(value, Awaitable):
            return value.finish(node)
        is_first = suspend(m, node)
        if not (result := dispatch.special(m, value, "__await__", node)):
            if is_future:
                unknown_code.may_wait_for_all(m)
            result = unknown_code.call(m, NONE, Arguments([value]), node)
        if is_first and m.run_of_task:
            m.run_of_task.first_waits = m.in_flight.waits
        return result

    return m.each(awaited, one)


def awaitable(finish: Callable[[Node], Value], holds: Value = NONE) -> Awaitable:
    """Awaiting it does `finish`. Unknown code that is given it can reach what it `holds`."""
    return Awaitable("asyncio.Awaitable", payload=holds, finish=finish)


def create(m: Machine, work: Value, node: Node, is_future: bool = False) -> Task:
    if isinstance(work, Task):
        return work
    task = Task(
        "asyncio.Task",
        waitable=Waitable(is_stream=False),
        payload=work,
        finish=lambda at: wait(m, work, at, is_future),
        node=node,
        exists_when=m.path,
    )
    m.activity += 1
    m.tasks.append(task)
    return task


def suspend(m: Machine, cancellable: Node | None = None) -> bool:
    """The event loop runs other tasks, at a wait that may be `cancellable`.

    Returns whether this is a task's first suspension.
    """
    run_deferred(m)
    is_first = _leave_creator(m)
    _start(m, [each for each in m.tasks if not each.run and m.overlap(each.exists_when, m.path)])
    if m.delivery and m.loops > m.delivery.loops:
        unknown_code.may_wait_for_all(m)  # it may be polling a flag that the item's sender sets
    if cancellable and m.interrupted is not None:
        m.may_interrupt(CANCELLED, cancellable)
    elif cancellable and m.run_of_task:
        _note_exception(m, m.run_of_task, CANCELLED, m.path)
    return is_first


def run_deferred(m: Machine) -> None:
    due, m.deferred = m.deferred, []
    for when, action in due:
        if (later := m.both(when, -m.path)) != FALSE:
            m.deferred.append((later, action))
        others = m.split(when)
        if m.path != FALSE:
            action()
        m.rejoin(others)


def _leave_creator(m: Machine) -> bool:
    """At a task's first suspension, its accesses in flight and those of other code part ways."""
    run, in_flight = m.run_of_task, m.in_flight
    if not run or run.outside is not None or run.in_flight is not in_flight:
        return False
    run.outside, run.freed = in_flight.live, {key: [*each] for key, each in in_flight.freed.items()}
    run.first_waits, in_flight.live = in_flight.waits, [*run.meanwhile]
    for access in run.outside:
        copy = replace(access, followers=dict(access.followers))
        in_flight.live.append(copy)
        if access in run.earlier:
            copy.mode, copy.holds = None, False  # it only shows whether the task waits for it
            run.earlier[access] = copy
        else:
            access.when = m.both(access.when, m.path)
            access.followers |= {run.end: TRUE, ANY_TEST: TRUE}
            run.queued_first.append(access)
    return True


def _start(m: Machine, tasks: Sequence[Task]) -> None:
    runs = [Run(task.waitable or UNKNOWN, m.both(m.path, task.exists_when)) for task in tasks]
    for task, run in zip(tasks, runs, strict=True):
        task.run = run  # so that the suspensions of one do not start the others
    for task, run in zip(tasks, runs, strict=True):
        _interpret(m, task, run)
    # When a task resumes, those that started after it have queued their first work.
    for at, task in enumerate(tasks[:MAX_RESUMED]):
        if later := [access for run in runs[at + 1 :] for access in run.queued_first]:
            with aside(m):
                _interpret(m, task, Run(UNKNOWN, m.both(m.path, runs[at].when), copies(later)))


def _interpret(m: Machine, task: Task, run: Run) -> None:
    in_flight, mark, path, m.path = m.in_flight, len(m.jumps), m.path, run.when
    run.in_flight, run.earlier = in_flight, {each: each for each in in_flight.live}
    with apart(m, task, run):
        run.result = task.finish(task.node)
        run_deferred(m)
    m.path, failed = path, FALSE
    for jump in m.take(JumpKind.RAISE, mark):
        _note_exception(m, run, jump.value, jump.when)
        failed = m.either(failed, jump.when)
    if run.outside is None:  # it never suspended, and so was like a call
        in_flight.wait(UNKNOWN, failed)
        return
    run.left = _restricted(m, _own(m, run), -failed)
    run.freed, in_flight.freed = in_flight.freed, run.freed
    for memory, frees in run.freed.items():
        new = [each for each in frees if each not in in_flight.freed.get(memory, ())]
        run.freed[memory] = _restricted(m, new, -failed)
    returns_event = getattr(run.result, "waitable", None) is not None
    run.waits_later = in_flight.waits > run.first_waits or returns_event
    in_flight.live = run.outside
    for access, copy in run.earlier.items():
        for waitable, when in copy.followers.items():  # the task may have ordered other streams
            access.followers[waitable] = m.either(access.followers.get(waitable, FALSE), when)
        if (waited := m.both(access.when, m.either(failed, -copy.when))) != FALSE:
            access.followers[run.end] = waited
            access.followers[ANY_TEST] = m.either(access.followers.get(ANY_TEST, FALSE), waited)


def _own(m: Machine, run: Run) -> list[Access]:
    theirs = set(run.earlier.values())
    return [each for each in m.in_flight.live if each not in theirs]


def _note_exception(m: Machine, run: Run, exception: Value, when: Condition) -> None:
    """The task may end with `exception`. Of the accesses that are alike, one is kept."""
    left = run.left_by.setdefault(exception, [])
    alike = {(each.memory, each.mode) for each in left}
    left += _restricted(m, [e for e in _own(m, run) if (e.memory, e.mode) not in alike], when)


@contextmanager
def apart(m: Machine, task: Task, run: Run | None) -> Iterator[None]:
    """Interpret a task, which the `try` statements around its start do not enclose.

    Its arguments are often lost to the analysis, so its function is still checked by itself too.
    """
    function = task.payload.function.node if isinstance(task.payload, Suspended) else None
    was_called = function in m.called
    guards, m.guards = m.guards, ()
    enclosing = m.run_of_task, m.handlers, m.interrupted, m.raising, m.caught
    m.run_of_task, m.handlers, m.interrupted, m.raising, m.caught = run, 0, None, FALSE, ()
    deferred, m.deferred = m.deferred, []
    yield
    m.deferred = deferred
    m.run_of_task, m.handlers, m.interrupted, m.raising, m.caught = enclosing
    m.guards = guards
    if function and not was_called:
        m.called.discard(function)


def join(m: Machine, tasks: Sequence[Task], returns_exceptions: bool = False) -> list[Value]:
    """Await the tasks, and return their results."""
    suspend(m)  # a cancellation here goes on to the tasks, and comes back from them
    runs = [(task, task.run) for task in tasks if task.run]
    for task, run in runs:
        _forget_awaited(m, task, run)
    for task, run in runs:
        for exception, left in run.left_by.items():
            _may_fail(m, task, exception, left, returns_exceptions)
    for _, run in runs:
        # A task that has signalled may have had its work waited for by another.
        m.in_flight.live += [] if run.has_signalled else _restricted(m, run.left, m.path)
        for frees in run.freed.values():
            for free in _restricted(m, frees, m.path):
                m.in_flight.free(free)
        run.left, run.left_by, run.freed = (), {}, {}
    return [_result(m, task) for task in tasks]


def _forget_awaited(m: Machine, task: Task, run: Run) -> None:
    """Forget the accesses in flight that the task waits for, or may."""
    in_flight = m.in_flight
    for access in in_flight.live if run.waits_later else ():
        if access not in run.earlier:
            access.followers[run.end] = TRUE
    path = m.both(m.path, task.exists_when)
    in_flight.wait(run.end, path)
    if (not_started := m.both(path, -run.when)) != FALSE:
        in_flight.wait(UNKNOWN, not_started)


def _may_fail(
    m: Machine, task: Task, exception: Value, left: list[Access], returns_exceptions: bool
) -> None:
    """An awaited task's exception is followed only where the program expects one."""
    expected = task.cancelled_when if m.interrupted is None else TRUE
    if not left or not m.overlap(expected, m.path):
        return
    onward = m.split(m.both(expected, m.logic.fresh()))
    m.in_flight.live += _restricted(m, left, m.path)
    if returns_exceptions:
        onward = m.either(onward, m.split(-task.cancelled_when))
    m.jump(JumpKind.RAISE, exception)
    m.path = onward


def _result(m: Machine, task: Task) -> Value:
    unknown = m.holding([task])
    run = task.run
    if not run or not run.result:
        return unknown
    return m.narrow(m.choose([(run.when, run.result), (-run.when, unknown)]))


def may_have_finished(m: Machine, tasks: Sequence[Task], node: Node) -> None:
    """Some of the tasks have finished, and a test of any value may tell the program which."""
    suspend(m, node)
    for task in tasks:
        end = task.run.end if task.run and not task.run.waits_later else UNKNOWN
        m.in_flight.wait_in(ANY_TEST, end, m.path)


@contextmanager
def time_limit(m: Machine) -> Iterator[None]:
    """A cancellation inside may be that of a timeout, which leaves as a `TimeoutError`."""
    mark, enclosing = len(m.jumps), m.interrupted
    m.interrupted = set() if m.run_of_task or enclosing is not None else None
    yield
    m.interrupted, timed_out = enclosing, m.logic.fresh()
    for jump in m.jumps[mark:]:
        if jump.value is CANCELLED:
            m.jumps.append(replace(jump, when=m.both(jump.when, timed_out), value=TIMED_OUT))
            jump.when = m.both(jump.when, -timed_out)


@contextmanager
def aside(m: Machine) -> Iterator[None]:
    """Check some code with nothing in flight, and then undo all that it did."""
    saved, mark = (m.path, m.in_flight, m.tasks, m.journal, m.is_aside), len(m.jumps)
    in_flight = InFlight(m.logic)
    in_flight.actions = m.in_flight.actions
    in_flight.freed = {memory: [*frees] for memory, frees in m.in_flight.freed.items()}
    m.in_flight, m.journal, m.is_aside = in_flight, [], True
    m.tasks = [each for each in m.tasks if each.run]
    counters, m.counters = m.counters, {}
    changed, m.changed_containers = m.changed_containers, {}
    try:
        yield
    finally:
        m.undo()
        m.counters, m.changed_containers = counters, changed
        del m.jumps[mark:]
        m.path, m.in_flight, m.tasks, m.journal, m.is_aside = saved


def copies(accesses: Sequence[Access]) -> list[Access]:
    return [replace(each, followers=dict(each.followers)) for each in accesses]


def _restricted(m: Machine, accesses: Sequence[Access], to: Condition) -> list[Access]:
    """Copies of the accesses, on only some paths."""
    narrowed = (replace(each, when=m.both(each.when, to)) for each in accesses)
    return copies([each for each in narrowed if each.when != FALSE])

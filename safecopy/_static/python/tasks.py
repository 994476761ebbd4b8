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
from ..state.conditions import FALSE, TRUE
from ..state.frames import CANCELLED, TIMED_OUT, Jump, JumpKind, Node
from ..state.in_flight import ANY_TEST, UNKNOWN, Access, InFlight
from ..state.machine import Machine
from ..state.resources import Waitable
from ..state.tasks import Awaitable, Run, Task
from ..state.values import NONE, Arguments, Suspended, Value, known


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
        is_first = suspend(m)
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


def suspend(m: Machine, is_cancellable: bool = True) -> bool:
    """The event loop runs other tasks. Returns whether this is a task's first suspension."""
    is_first = _leave_creator(m)
    _start(
        m, [each for each in m.tasks if not each.run and m.both(each.exists_when, m.path) != FALSE]
    )
    if is_cancellable:
        m.may_interrupt(CANCELLED)
    return is_first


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
    for at, task in enumerate(tasks):
        if later := [access for run in runs[at + 1 :] for access in run.queued_first]:
            with aside(m):
                _interpret(m, task, Run(UNKNOWN, m.both(m.path, runs[at].when), copies(later)))


def _interpret(m: Machine, task: Task, run: Run) -> None:
    in_flight, mark = m.in_flight, len(m.jumps)
    saved = m.path, m.run_of_task, m.handlers, m.guards, m.raising, m.caught
    m.path, m.run_of_task, m.handlers, m.guards, m.raising, m.caught = (
        run.when,
        run,
        0,
        1,
        FALSE,
        [],
    )
    run.in_flight, run.earlier = in_flight, {each: each for each in in_flight.live}
    with still_an_entry_point(m, task):
        run.result = task.finish(task.node)
    run.raised = m.take(JumpKind.RAISE, mark)
    m.path, m.run_of_task, m.handlers, m.guards, m.raising, m.caught = saved
    if run.outside is not None:
        theirs = set(run.earlier.values())
        run.left = [each for each in in_flight.live if each not in theirs]
        run.waits_later = in_flight.waits > run.first_waits
        in_flight.live = run.outside
        in_flight.freed, run.freed = run.freed, in_flight.freed
        for access, copy in run.earlier.items():
            if (waited := m.both(access.when, -copy.when)) != FALSE:
                access.followers[run.end] = waited
                access.followers[ANY_TEST] = m.either(access.followers.get(ANY_TEST, FALSE), waited)


@contextmanager
def still_an_entry_point(m: Machine, task: Task) -> Iterator[None]:
    """A task's arguments are often lost to the analysis, so its function is checked alone too."""
    work = task.payload
    function = work.function.node if isinstance(work, Suspended) else None
    was_called = function in m.called
    yield
    if function and not was_called:
        m.called.discard(function)


def join(m: Machine, tasks: Sequence[Task], returns_exceptions: bool = False) -> list[Value]:
    """Await the tasks, and return their results."""
    suspend(
        m, is_cancellable=False
    )  # a cancellation goes on to the tasks, and comes back from them
    runs = [task.run for task in tasks if task.run]
    for run in runs:
        _forget_awaited(m, run)
    for run in runs:
        _take_over(m, run)
    for task in tasks:
        for jump in task.run.raised if task.run else ():
            _raise_again(m, task, jump, returns_exceptions)
    return [_result(m, task) for task in tasks]


def _forget_awaited(m: Machine, run: Run) -> None:
    """Forget the accesses in flight that the task waits for, or may."""
    in_flight = m.in_flight
    for access in in_flight.live if run.waits_later else ():
        if access not in run.earlier:
            access.followers[run.end] = TRUE
    in_flight.wait(run.end, m.path)
    if (not_started := m.both(m.path, -run.when)) != FALSE:
        in_flight.wait(UNKNOWN, not_started)


def _take_over(m: Machine, run: Run) -> None:
    """What the task leaves in flight, or has freed, is now so for the code that awaited it."""
    left, freed, run.left = run.left, run.freed, []
    if not run.has_signalled:  # or else another task may have waited for its work
        for access in left:
            access.when = m.both(access.when, m.path)
        m.in_flight.live = [*m.in_flight.live, *left]
    run.freed = {}
    for memory, frees in freed.items():
        for free in frees:
            if free not in m.in_flight.freed.get(memory, ()):
                m.in_flight.free(replace(free, when=m.both(free.when, m.path)))


def _raise_again(m: Machine, task: Task, jump: Jump, returns_exceptions: bool) -> None:
    """An exception that left the task. It is followed only where the program expects one."""
    expected = TRUE if m.guards else task.cancelled_when
    onward = m.split(jump.when)
    if returns_exceptions:
        onward = m.either(onward, m.split(-task.cancelled_when))
    m.split(expected)
    m.jump(JumpKind.RAISE, jump.value)
    m.path = onward


def _result(m: Machine, task: Task) -> Value:
    unknown = m.holding([task])
    run = task.run
    if not run or not run.result:
        return unknown
    return m.narrow(m.choose([(run.when, run.result), (-run.when, unknown)]))


def may_have_finished(m: Machine, awaited: Sequence[Value]) -> None:
    """Some of the tasks have finished, and a test of any value may tell the program which."""
    suspend(m)
    for each in map(known, awaited):
        work = each.payload if isinstance(each, Task) else each
        waitable = getattr(work and known(work), "waitable", None) or UNKNOWN
        m.in_flight.wait_in(ANY_TEST, waitable, m.path)


@contextmanager
def time_limit(m: Machine) -> Iterator[None]:
    """A cancellation inside may be that of a timeout, which leaves as a `TimeoutError`."""
    mark = len(m.jumps)
    yield
    timed_out = m.logic.fresh()
    for jump in m.jumps[mark:]:
        if jump.value is CANCELLED:
            m.jumps.append(replace(jump, when=m.both(jump.when, timed_out), value=TIMED_OUT))
            jump.when = m.both(jump.when, -timed_out)


@contextmanager
def aside(m: Machine) -> Iterator[None]:
    """Check some code with nothing in flight, on paths that then go no further."""
    others, mark = m.split(m.logic.fresh()), len(m.jumps)
    in_flight, tasks = m.in_flight, m.tasks
    m.in_flight, m.tasks = InFlight(m.logic), [each for each in tasks if each.run]
    m.in_flight.actions = in_flight.actions
    m.in_flight.freed = {memory: [*frees] for memory, frees in in_flight.freed.items()}
    yield
    del m.jumps[mark:]
    m.path, m.in_flight, m.tasks = others, in_flight, tasks


def copies(accesses: Sequence[Access]) -> list[Access]:
    return [replace(each, followers=dict(each.followers)) for each in accesses]

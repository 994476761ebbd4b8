"""Translates branches and calls.

A thread stops now and then at a backward branch or a call, so that no kernel can keep the scheduler
from running. In a loop that may be waiting for another thread's write, it stops every time.
"""

from __future__ import annotations

import re
from collections import Counter
from itertools import accumulate

from ..syntax.arguments import ptx_layout
from ..syntax.parser import PtxModule, elements, read_parameters
from ..syntax.variables import NAME
from .memory import SIGNALLING, space_of
from .operands import FunctionTranslation, function_address
from .system_calls import MAX_ARGUMENTS, SYSTEM_CALLS
from .types import Instruction, NotCoveredError

_MAY_WAIT = re.compile(
    r"\b(?:atom|membar|fence|nanosleep|ld\.\S*(?:volatile|relaxed|acquire|cv))\."
)


class UndefinedFunctionError(Exception):
    """The kernel calls a function that its module does not define. The text is the name."""


class ControlFlow:
    """Translates the branches and calls of one function."""

    def __init__(self, state: FunctionTranslation, instructions: list[Instruction]) -> None:
        self._state = state
        self._module = state.kernel.module
        self.callees: set[str] = set()
        self.positions = {  # of each C label among the instructions
            self._label(each.operands[0], each.statement.scope): at
            for at, each in enumerate(instructions)
            if each.opcode == ":"
        }
        self._mentions = Counter(re.findall(NAME, self._module.functions[state.name].text))
        # How many of the instructions before each position may wait, and may access global memory.
        self._waits = [0, *accumulate(map(self._may_wait, instructions))]
        self._accesses = [0, *accumulate(map(_may_access_global_memory, instructions))]

    def translate(self, instruction: Instruction, position: int) -> str | None:
        """Return C for the instruction, or None if it is not one of control flow."""
        state = self._state
        match instruction.opcode, instruction.operands:
            case ":", [label]:
                return f"{self._label(label)}:;"
            case "bra", [label]:
                return self._jump(label, position)
            case "brx", [index, table]:
                labels = state.body.branch_tables[table]
                return self._switch(
                    f"(u32){state.value(index)}",
                    {case: self._jump(label, position) for case, label in enumerate(labels)},
                )
            case "ret", []:
                return f"return {'EXITED' if state.is_kernel else 'RETURNED'};"
            case "exit", []:
                return "return EXITED;"
            case "trap" | "brkpt", []:
                return f"block->fault(t, block, TRAP, 0, {state.point()});"
            case "call", _:
                return self._call(list(instruction.operands))
        return None

    def _label(self, text: str, scope: tuple[int, ...] = ()) -> str:
        brace, _ = self._state.declaration(text, "label", scope)
        return f"L{brace}_{text.encode().hex()}"

    def _may_wait(self, instruction: Instruction) -> bool:
        """May a loop that has this instruction be waiting for a write by another thread?"""
        match instruction.opcode:
            case "atom":
                return self._mentions[instruction.operands[0]] > 1  # its result is used
            case "ld":
                return not SIGNALLING.isdisjoint(instruction.words)
            case "call":
                names = (name for each in instruction.operands for name in elements(each))
                callees = [x for name in names for x in self._module.reachable_from(name)]
                return any(_MAY_WAIT.search(each.text) for each in callees)
        return instruction.opcode in ("membar", "fence", "nanosleep")

    def _jump(self, text: str, position: int) -> str:
        label = self._label(text)
        self._state.jumps_to.append(label)
        start = self.positions[label]
        if start > position:
            return f"goto {label};"
        if self._waits[position] > self._waits[start]:
            return f"{self._state.stop('SPINNING')} goto {label};"
        accesses = self._accesses[position] - self._accesses[start]
        return f"{self._use_fuel(f'1 + {accesses} * FUEL_FOR_AN_ACCESS')} goto {label};"

    def _use_fuel(self, amount: str) -> str:
        return f"if (RARELY((block->fuel -= {amount}) <= 0)) {{ {self._state.stop('READY')} }}"

    def _switch(self, value: str, cases: dict[int, str]) -> str:
        branches = " ".join(f"case {case}: {code} break;" for case, code in cases.items())
        fault = f"block->fault(t, block, BAD_JUMP, {value}, {self._state.point()});"
        return f"switch ({value}) {{ {branches} default: {fault} }}"

    def _call(self, operands: list[str]) -> str:
        """Translate `call (results), callee, (inputs)`, in which either list may be absent."""
        state = self._state
        result_names = elements(operands.pop(0)) if operands[0].startswith("(") else []
        callee = operands.pop(0)
        input_names = elements(operands[0]) if operands and operands[0].startswith("(") else []
        results, inputs = ([self._place(x) for x in side] for side in (result_names, input_names))
        if callee in self._module.functions:
            return f"{self._use_fuel('1')} {self._direct_call(callee, results, inputs)}"
        if callee in SYSTEM_CALLS:
            return self._system_call(callee, results, inputs)
        if not state.body.find(callee, state.statement.scope):
            raise UndefinedFunctionError(callee)
        # The callee is a register. Of the functions that it may hold, these sizes rule some out.
        sizes = [size for _, size in results + inputs]
        cases = {
            function_address(self._module, name): self._direct_call(name, results, inputs)
            for name in state.kernel.pointed_to_functions
            if list(map(len, _frame_of(self._module, name))) == sizes
        }
        return f"{self._use_fuel('1')} {self._switch(state.value(callee), cases)}"

    def _place(self, text: str) -> tuple[str, int]:
        if not (place := self._state.place(text)):
            raise NotCoveredError  # the argument is in a register, which nvcc never does
        return place

    def _direct_call(
        self, callee: str, results: list[tuple[str, int]], inputs: list[tuple[str, int]]
    ) -> str:
        """Return C for a call. The callee's frames follow the caller's on the thread's stacks.

        If the callee stops, so does the caller. When the caller resumes, it calls the callee again,
        which resumes in turn.
        """
        state, number = self._state, function_address(self._module, callee)
        if self._module.functions[callee].is_kernel:
            raise NotCoveredError
        self.callees.add(callee)
        registers, local = f"registers + REGISTERS_{state.number}", f"local + LOCAL_{state.number}"
        copies = [
            (own, f"{local} + {field.start}", min(size, len(field)))
            for (own, size), field in zip(
                results + inputs, _frame_of(self._module, callee), strict=True
            )
        ]
        ends = f"{registers} + REGISTERS_{number}, {local} + LOCAL_{number}"
        resume, label = state.resume_label()
        return " ".join(
            [
                f"check_stacks(t, block, {ends}, {state.point()}); *({registers}) = 0;",
                *(f"__builtin_memcpy({to}, {own}, {n});" for own, to, n in copies[len(results) :]),
                f"{label}: state = function_{number}(t, block, constants, {registers}, {local});",
                f"if (state != RETURNED) {{ registers[0] = {resume}; return state; }}",
                *(f"__builtin_memcpy({own}, {to}, {n});" for own, to, n in copies[: len(results)]),
            ]
        )

    def _system_call(
        self, name: str, results: list[tuple[str, int]], inputs: list[tuple[str, int]]
    ) -> str:
        """Return C that passes 8-byte arguments to Python, which replaces the first by a result."""
        state = self._state
        if len(inputs) > MAX_ARGUMENTS or any(size > 8 for _, size in results + inputs):
            raise NotCoveredError
        state.kernel.needs_block_order = True
        words = f"local + {state.frame.offset('system call', 8 * MAX_ARGUMENTS, 8)}"
        return " ".join(
            [
                *(
                    f"store({words} + {8 * n}, load({x}, {size}), 8);"
                    for n, (x, size) in enumerate(inputs)
                ),
                f"t->value = (u64)({words}); {state.stop('SYSTEM_CALL', system_call=name)}",
                *(f"store({place}, load({words}, 8), {size});" for place, size in results),
            ]
        )


def _may_access_global_memory(instruction: Instruction) -> bool:
    is_access = instruction.opcode in ("ld", "ldu", "st", "atom", "red")
    return is_access and space_of(instruction) in ("GLOBAL", "GENERIC")


def _frame_of(module: PtxModule, name: str) -> tuple[range, ...]:
    """Return the bytes of each result and then each parameter, at the start of a callee's frame."""
    function = module.functions[name]
    return ptx_layout(read_parameters(function.results) + read_parameters(function.parameters))

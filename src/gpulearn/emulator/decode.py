"""Decodes a kernel once, into basic blocks of steps that are ready to run."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import operator
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePath

import numpy as np

from gpulearn.emulator.batch import Batch
from gpulearn.emulator.calls import Flattened, Subroutine, call_step, callees
from gpulearn.emulator.cfg import Block, Guard, Operation, arrange
from gpulearn.emulator.decode_context import Form, Names, Step, UnsupportedError
from gpulearn.emulator.events import Site, Tally
from gpulearn.emulator.isa import build
from gpulearn.emulator.lanes import Lanes
from gpulearn.emulator.launch import Kernel
from gpulearn.emulator.masked_loads import padding_step
from gpulearn.emulator.memory import poisoned
from gpulearn.emulator.overflow import track_overflow
from gpulearn.emulator.regions import function_address
from gpulearn.emulator.work_limit import cost_of
from gpulearn.findings import Finding, KernelError, Kind, Location, gap
from gpulearn.ptx.parser import parse
from gpulearn.ptx.syntax import TYPE_BYTES, Function, Instruction, Label, Number, PtxError, Symbol

# Finds the arithmetic that a thread does while one of its loads from global memory is under way.
#
# A load does not hold a warp up. The first instruction that needs its value does. So whatever lies
# between the two overlaps with the load. This is judged from the code, and not from a run:
# arithmetic counts if any path reaches it with a load still unused.

COUNTER = "overlapped_flops_f32"
_COPIES = 1  # a set has this bit for asynchronous copies, and above it one for each register
_RENAMES = ("mov", "selp")  # the assembler can load straight into their destination


def count_overlap(blocks: list[Block]) -> None:
    """Add the counter to the tallies of these blocks, which are in order of rank."""
    if not any("flops_f32" in it.tally.per_lane for block in blocks for it in block.operations):
        return
    for block, under_way in _under_way_at_entry(blocks).items():
        for operation, after in _through(block, under_way):
            if after and (flops := operation.tally.per_lane.get("flops_f32")):
                operation.tally.per_lane[COUNTER] = flops
                if operation.guard is None:  # a guarded one is counted apart from its block
                    block.tally.per_lane[COUNTER] += flops


def _under_way_at_entry(blocks: list[Block]) -> dict[Block, int]:
    at_entry, stale = dict.fromkeys(blocks, 0), set(blocks)
    for block in itertools.cycle(blocks):
        if not stale:
            break
        if block not in stale:
            continue
        stale.remove(block)
        *_, at_exit = at_entry[block], *(after for _, after in _through(block, at_entry[block]))
        for successor in block.successors:
            if more := at_exit & (successor.live << 1 | _COPIES) & ~at_entry[successor]:
                at_entry[successor] |= more
                stale.add(successor)
    return at_entry


def _through(block: Block, under_way: int) -> Iterator[tuple[Operation, int]]:
    """Each operation, with the loads that are under way once it has started."""
    for operation in block.operations:
        if (it := operation.instruction) is None:
            continue
        is_load = it.opcode in ("ld", "cp") and "global" in it.modifiers
        if under_way or is_load:
            needed, written = under_way & _bits(operation.reads), _bits(operation.writes)
            under_way &= ~(needed | written if operation.guard is None else needed)
            if is_load or (needed and it.opcode in _RENAMES):
                under_way |= _COPIES if it.opcode == "cp" else written
            elif "wait_all" in it.modifiers or (
                "wait_group" in it.modifiers and it.operands == (Number(0),)
            ):
                under_way &= ~_COPIES
        yield operation, under_way


def _bits(registers: Iterable[int]) -> int:
    return sum(2 << number for number in set(registers))


# Decodes a kernel once, into blocks of steps that are ready to run.

MEMORY_COST = 8  # in instructions: the weight that advice gives an access
_ONE_FOR_A_LANE, _ONE_FOR_A_WARP = Counter(thread_instructions=1), Counter(warp_instructions=1)


@dataclass(frozen=True)
class Program:
    function: Function
    names: Names
    blocks: list[Block]
    registers: tuple[Lanes, ...]  # as they are before the first instruction
    subroutines: dict[str, Subroutine] = field(default_factory=dict)

    @functools.cached_property
    def unset_registers(self) -> dict[int, Site]:
        """Those that may be read before they are written, each with the first such read."""
        unset, found = {self.blocks[0]: self.blocks[0].live}, dict[int, Site]()
        for block in self.blocks if self.blocks[0].live else ():
            pending = unset.get(block, 0)
            for operation in block.operations:
                found = {n: operation.site for n in operation.reads if pending >> n & 1} | found
                if operation.guard is None:
                    pending &= ~sum(1 << number for number in set(operation.writes))
            for successor in block.successors:
                unset[successor] = unset.get(successor, 0) | pending
        return {n: site for n, site in found.items() if self.registers[n].dtype != bool}

    @functools.cached_property
    def busiest(self) -> tuple[int, Site | None]:
        """The most 32-bit words that are live in registers at once, and where."""
        sizes = [TYPE_BYTES[type_] for _, type_ in self.names.registers.values()]
        words, wide = (sum(1 << n for n, it in enumerate(sizes) if it > least) for least in (1, 4))
        most, site = 0, None
        for block in self.blocks:
            live = functools.reduce(operator.or_, (it.live for it in block.successors), 0)
            for operation in reversed(block.operations):
                live &= ~sum(1 << number for number in set(operation.writes))
                live |= sum(1 << number for number in set(operation.reads))
                if (count := (live & words).bit_count() + (live & wide).bit_count()) > most:
                    most, site = count, operation.site
        return most, site


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would rescan a growing program many times in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@functools.lru_cache(maxsize=32)
@_collector_paused()
def decode(kernel: Kernel) -> Program:
    try:
        module = parse(kernel.ptx)
    except PtxError as error:
        raise gap(f"the PTX of {kernel.name} ({error})") from None
    function = module.functions.get(kernel.entry)
    if function is None or not function.is_kernel:
        raise KernelError(
            Finding(Kind.BAD_LAUNCH, f"the module has no kernel named {kernel.entry}")
        )
    flat = Flattened(module, function)
    variables = flat.variables | {item.name: item for item in function.parameters}
    names = Names(variables, {item.name: index for index, item in enumerate(function.parameters)})
    names.functions = {name: function_address(n) for n, name in enumerate(module.functions)}
    subroutines: dict[str, Subroutine] = {}
    with np.errstate(all="ignore"):
        blocks = arrange(_Builder(kernel, names, subroutines).build(flat.body))
        wanted = callees(module, flat.body)
        while wanted:
            if (name := wanted.pop()) not in subroutines:
                flat = Flattened(module, module.functions[name], as_subroutine=True)
                names.variables |= flat.variables
                body = arrange(_Builder(kernel, names, subroutines).build(flat.body))
                subroutines[name] = Subroutine(name, body, flat.formals)
                wanted += callees(module, flat.body)
    count_overlap(blocks)
    track_overflow(blocks, names)
    registers = tuple(_unset(type_) for _, type_ in names.registers.values())
    return Program(function, names, blocks, registers, subroutines)


def _unset(type_: str) -> Lanes:
    size = min(TYPE_BYTES[type_], 8)
    return np.zeros(1, bool) if type_ == "pred" else poisoned(size).view(f"u{size}")


class _Builder:
    def __init__(self, kernel: Kernel, names: Names, subroutines: dict[str, Subroutine]) -> None:
        self.kernel, self.names, self.subroutines = kernel, names, subroutines
        self.sources = {source.ptx_name: source for source in kernel.sources}
        self.locate = functools.cache(
            lambda file, line: self.sources[file].locate_instruction(line)
        )
        self.forms: list[Form] = []

    def build(self, body: list[Instruction | Label]) -> Block:
        targets = {_target(it) for it in body if isinstance(it, Instruction) and it.opcode == "bra"}
        labelled = {name: Block(Site("", None)) for name in targets}
        blocks = [Block(Site("", None))]

        def start(block: Block, *, falls_in: bool = True) -> None:
            blocks[-1].next = block if falls_in else blocks[-1].next
            blocks.append(block)

        for item in body:
            if isinstance(item, Label):
                if item.name in labelled:
                    start(labelled[item.name])
                continue
            form = Form(item, self._site(item), self.names)
            self.forms.append(form)
            if item.opcode in ("bra", "ret", "exit"):
                self._end(blocks[-1], form, labelled.get(_target(item)))
                start(Block(form.site), falls_in=item.guard is not None)
                continue
            step = self._step(form)
            gathers = form.is_barrier or form.members or form.team
            if gathers and item.guard:  # lanes can only wait between blocks, so branch round it
                rest = Block(form.site)
                unless = replace(item, guard=replace(item.guard, negated=not item.guard.negated))
                self._end(blocks[-1], Form(unless, form.site, self.names), rest)
                form.instruction = replace(item, guard=None)
            if gathers:
                start(Block(form.site, is_barrier=form.is_barrier, members=form.members))
                blocks[-1].team, blocks[-1].exchanged = form.team, form.exchanged
            self._append(blocks[-1], form, step)
            if form.site.position and (padding := padding_step(form)):
                blocks[-1].operations.append(Operation(padding, form.site, None, Tally()))
            if gathers and item.guard:
                start(rest)
        self._fill_missing_lines()
        _skip_empty_blocks(blocks)
        used = {register for form in self.forms for register in form.reads}
        polls = {form.site for form in self.forms if form.polls and used.intersection(form.writes)}
        for block in blocks:
            block.polls = any(operation.site in polls for operation in block.operations)
            if block.guard and block.branch_site:
                block.branch_site.ends_threads = len(block.successors) < 2
        return blocks[0]

    def _site(self, instruction: Instruction) -> Site:
        """A library's line gives way to the line of the user's code that called it."""
        lines = [it for it in instruction.lines if it.line > 0]
        own = next((it for it in lines if it.file in self.sources), None)
        location = self.locate(own.file, own.line) if own else None
        site = Site(instruction.name, location, bool(lines) and own is not lines[0])
        if self.kernel.bare_loads and lines and instruction.opcode in ("ld", "cp"):
            position = (PurePath(lines[0].file).name, lines[0].line, lines[0].column)
            site.position = position if position in self.kernel.bare_loads else None
        return site

    def _step(self, form: Form) -> Step:
        """An unknown instruction is refused when a lane reaches it, so dead code may hold one."""
        try:
            return call_step(form, self.subroutines) or build(form)
        except UnsupportedError as error:
            detail = str(error)

        def refuse(batch: Batch) -> None:
            raise UnsupportedError(detail)

        return refuse

    def _guard(self, form: Form) -> Guard | None:
        predicate = form.instruction.guard
        if predicate is None:
            return None
        form.reads.append(self.names.number(predicate))
        return Guard(form.reads[-1], predicate.negated)

    def _append(self, block: Block, form: Form, step: Step) -> None:
        guard = self._guard(form)
        if not block.site.instruction:
            block.site = form.site
        registers = tuple(form.reads), tuple(form.writes)
        block.operations.append(
            Operation(step, form.site, guard, form.tally, *registers, form.instruction)
        )
        if flops := form.tally.per_warp.get("tensor_flops"):  # some types have a rate of their own
            for type_ in {"tf32", "f64", "s8", "u8"}.intersection(form.types):
                form.tally.per_warp[f"tensor_flops_{'int8' if '8' in type_ else type_}"] = flops
        if guard is None:
            block.tally.add(form.tally)
        if form.touches_memory:
            block.memory_site = block.memory_site or form.site
        _count(block, form)
        for register in form.writes if guard is None else ():
            block.overwrites |= 1 << register

    def _end(self, block: Block, form: Form, target: Block | None) -> None:
        block.guard, block.branch_site = self._guard(form), form.site
        block.taken, block.next = (target, None) if block.guard else (None, target)
        _count(block, form)

    def _fill_missing_lines(self) -> None:
        """An instruction with no line takes its consumer's, or failing that its neighbour's."""
        consumer: dict[int, Location | None] = {}
        for form in reversed(self.forms):
            found = (consumer.get(register) for register in form.writes)
            form.site.location = form.site.location or next(filter(None, found), None)
            consumer |= dict.fromkeys(form.reads, form.site.location)
        previous = next((form.site.location for form in self.forms if form.site.location), None)
        for form in self.forms:
            previous = form.site.location = form.site.location or previous


def _target(branch: Instruction) -> str:
    label = branch.operands[0] if branch.operands else None
    return label.name if isinstance(label, Symbol) else ""


def _count(block: Block, form: Form) -> None:
    block.cost += cost_of(form)
    cost = MEMORY_COST if form.touches_memory or form.members else 1
    block.tally.add(Tally(_ONE_FOR_A_LANE, _ONE_FOR_A_WARP, form.site, cost=cost))
    for register in form.reads:
        block.reads_first |= 1 << register & ~block.overwrites


def _skip_empty_blocks(blocks: list[Block]) -> None:
    """A jump to a bare `ret` becomes an exit, so that those lanes leave at once."""

    def follow(block: Block | None) -> Block | None:
        seen = set()
        while block and not block.operations and not block.guard and block not in seen:
            seen.add(block)
            block = block.next
        return block

    for block in blocks:
        block.next, block.taken = follow(block.next), follow(block.taken)

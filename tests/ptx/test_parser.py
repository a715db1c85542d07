import pytest

from gpulearn.ptx.parser import is_debug_build, parse
from gpulearn.ptx.syntax import Address, Number, PtxError, Register, SourceLine, Symbol, Vector


def body_of(text, after=""):
    ptx = f".visible .entry k() {{ .reg .b32 %r<9>; .reg .pred %p<3>;\n{text}\n}}\n{after}"
    return parse(ptx).functions["k"].body


def test_operands_are_typed():
    (load,) = body_of("@!%p1 ld.shared::cta.v2.b32 { %r1, _ }, [ %r2 + -8 ];")
    assert load.guard == Register("%p1", "pred", negated=True)
    assert load.modifiers == ("shared::cta", "v2", "b32")
    assert load.operands == (
        Vector((Register("%r1", "b32"), Symbol("_"))),
        Address(Register("%r2", "b32"), -8),
    )


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("-1", Number(-1)),
        ("0x1FU", Number(31)),
        ("017", Number(15)),
        ("0b11", Number(3)),
        ("0f3F800000", Number(0x3F800000, 4)),
        ("0.5", Number(0x3FE << 52, 8)),
    ],
)
def test_numbers(text, number):
    assert body_of(f"mov.b32 %r1, {text};")[0].operands[1] == number


def test_names_in_inner_braces_do_not_clash():
    block = "{ .reg .b16 t; bra DONE; mov.b16 t, 1; DONE: }"
    jump_1, move_1, label_1, jump_2, move_2, label_2 = body_of(block + block)
    assert move_1.operands[0] != move_2.operands[0]
    assert [jump_1.operands[0].name, jump_2.operands[0].name] == [label_1.name, label_2.name]
    assert label_1 != label_2


def test_declarations():
    module = parse(
        ".const .align 4 .b8 table[6] = {1, 2};\n.extern .shared .align 16 .b8 "
        "all[];\n.global .f32 grid[2][3];"
    )
    assert [(variable.name, variable.space, variable.size) for variable in module.variables] == [
        ("table", "const", 6),
        ("all", "shared", 0),
        ("grid", "global", 24),
    ]
    assert module.variables[0].initial == (Number(1), Number(2))


def test_an_inlined_line_leads_out_to_its_callers():
    text = """.loc 1 9 2
        .loc 2 30 4, function_name $L0, inlined_at 1 9 2
        .loc 2 77 1, function_name $L1, inlined_at 2 30 4
        ret;"""
    (instruction,) = body_of(text, '.file 1 "/a//caf\\303\\251.py"\n.file 2 "lib.py"')
    assert instruction.lines == (
        SourceLine("lib.py", 77),
        SourceLine("lib.py", 30),
        SourceLine("/a//café.py", 9),
    )


def test_every_line_of_an_asm_block_keeps_the_line_that_made_it():
    text = ".loc 1 16 1\n// begin inline asm\nmov.u32 %r1, 0;\n.loc 1 17 1\nret;\n// end inline asm"
    assert [item.lines[0].line for item in body_of(text)] == [16, 16]


@pytest.mark.parametrize("text", [".entry k() { ret;", "what is this", ".global .q9 x;"])
def test_what_is_not_ptx_is_refused(text):
    with pytest.raises(PtxError):
        parse(text)


@pytest.mark.parametrize(
    ("directive", "target", "is_debug"),
    [("sm_75", 75, False), ("sm_90a", 90, False), ("sm_80, debug", 80, True)],
)
def test_the_target_directive_is_kept(directive, target, is_debug):
    text = f"// .target sm_52\n.version 8.0\n.target {directive}\n.address_size 64\n"
    assert (parse(text).target, is_debug_build(text)) == (target, is_debug)

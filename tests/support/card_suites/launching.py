"""Runs raw PTX, or CUDA C++ compiled for sm_80, so that a card gets the same instructions."""

from support.kernels import emulate, run_on_card


def kernel_text(body, parameters=("data",)):
    """A kernel `k` with each pointer in a register of its name, and its thread's number in `t`."""
    declared = ", ".join(f".param .u64 {name}_" for name in parameters)
    loads = " ".join(f".reg .b64 {name}; ld.param.u64 {name}, [{name}_];" for name in parameters)
    return f"""
        .version 8.2
        .target sm_80
        .address_size 64
        .visible .entry k({declared}) {{
            {loads}
            .reg .b32 t;
            mov.u32 t, %tid.x;
            {body}
            ret;
        }}"""


def launch(on_card, kernel, threads, *arrays):
    if on_card:
        run_on_card(kernel, 1, threads, *arrays)
    else:
        findings = emulate(kernel, 1, threads, *arrays).findings
        errors = [it for it in findings if it.severity == "error"]
        assert not errors, errors

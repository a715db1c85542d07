"""Defines the two functions behind `cuda.cg.this_grid()`, which a GPU links from cudadevrt.

That library holds only machine code. This is the usual counter barrier, in the workspace whose
address the driver puts in `%envreg1` and `%envreg2` for a cooperative launch. The counter only
grows, and the barrier opens each time that it reaches a multiple of the number of blocks.
"""

GRID_SYNC_PTX = """
.version 7.0
.target sm_80
.address_size 64

.visible .func (.param .b64 handle) cudaCGGetIntrinsicHandle(.param .b32 scope)
{
    .reg .b32 %high, %low;
    .reg .b64 %workspace;
    mov.u32 %high, %envreg1;
    mov.u32 %low, %envreg2;
    mov.b64 %workspace, {%low, %high};
    st.param.b64 [handle], %workspace;
    ret;
}

.visible .func (.param .b32 status) cudaCGSynchronize(.param .b64 handle, .param .b32 flags)
{
    .reg .pred %p;
    .reg .b32 %x, %y, %z, %blocks, %goal, %count;
    .reg .b64 %workspace;
    bar.sync 0;
    mov.u32 %x, %tid.x;
    mov.u32 %y, %tid.y;
    mov.u32 %z, %tid.z;
    or.b32 %x, %x, %y;
    or.b32 %x, %x, %z;
    setp.ne.u32 %p, %x, 0;
    @%p bra $OPEN;
    mov.u32 %x, %nctaid.x;
    mov.u32 %y, %nctaid.y;
    mov.u32 %z, %nctaid.z;
    mul.lo.u32 %blocks, %x, %y;
    mul.lo.u32 %blocks, %blocks, %z;
    ld.param.b64 %workspace, [handle];
    atom.add.release.gpu.u32 %count, [%workspace+4], 1;
    div.u32 %goal, %count, %blocks;
    mad.lo.u32 %goal, %goal, %blocks, %blocks;
$WAIT:
    ld.acquire.gpu.u32 %count, [%workspace+4];
    setp.lt.u32 %p, %count, %goal;
    @%p bra $WAIT;
$OPEN:
    bar.sync 0;
    mov.u32 %x, 0;
    st.param.b32 [status], %x;
    ret;
}
"""

"""Small PTX kernels: one for each way to reach the tensor cores, and some that only look as if."""

from dataclasses import dataclass

# Each target, with the major version of a ptxas that knows it. Before sm_100, ptxas 12 writes the older ELF ABI.
TARGETS = {
    **dict.fromkeys(["sm_70", "sm_72", "sm_101a"], 12),
    **dict.fromkeys(["sm_75", "sm_80", "sm_86", "sm_87", "sm_88", "sm_89", "sm_90", "sm_90a"], 13),
    **dict.fromkeys(["sm_100a", "sm_103a", "sm_110a", "sm_120a", "sm_121a"], 13),
}
PTX_VERSIONS = {12: "8.8", 13: "9.0"}

# Every register is loaded and stored, so that no instruction can be optimised away.
REGISTERS = [("r", "b32", 16), ("f", "f32", 8), ("d", "f64", 8), ("x", "b64", 2)]


def number(target):
    return int(target.removeprefix("sm_").rstrip("af"))


def since(first, last=999):
    return [target for target in TARGETS if first <= number(target) <= last]


def group(prefix, first, count):
    return "{" + ", ".join(f"{prefix}{first + index}" for index in range(count)) + "}"


def mma(form, accumulator, count, a, b, extra=""):
    total = group(accumulator, 0, count)
    source = "d" if accumulator == "d" else "r"
    operands = f"{total}, {group(source, 4, a)}, {group(source, 4 + a, b)}, {total}{extra}"
    return f"mma{'' if form.startswith('.sp') else '.sync.aligned'}{form} {operands};"


def wgmma(form, accumulator, a, extra=""):
    return f"""wgmma.fence.sync.aligned;
        wgmma.mma_async{"" if form.startswith(".sp") else ".sync.aligned"}{form}
            {group(accumulator, 0, 4)}, {a}, x1, {extra};
        wgmma.commit_group.sync.aligned;
        wgmma.wait_group.sync.aligned 0;"""


def tcgen05(form, a, extra=""):
    return f"setp.ne.b32 p, r1, 0; tcgen05.mma{form} [r0], {a}, x1, {extra} p;"


@dataclass
class Kernel:
    name: str
    instruction: str | None  # What nvdisasm shows.
    targets: list[str]
    body: str


SPARSE = ".sp::ordered_metadata.sync.aligned"
SCALES = ", r12, {0, 0}, r13, {0, 0}"
BLACKWELL = since(100, 110)


def warp_kernels():
    def kernel(name, instruction, targets, form, *operands):
        return Kernel(name, instruction, targets, mma(form, *operands))

    fp8 = ".m16n8k32.row.col.f32.e4m3.e4m3.f32"
    scaled8 = ".row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e4m3.e4m3.f32.ue8m0"
    scaled4 = ".row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0"
    half, eight, selector = ".row.col.f32.f16.f16.f32", ".row.col.s32.s8.s8.s32", ", r14, 0"
    tiles = ", ".join([group("r", 0, 8), group("r", 8, 2), group("r", 10, 2), group("r", 0, 8)])
    bits = ".m8n8k128.row.col.s32.b1.b1.s32"
    return [
        kernel("volta", "HMMA", since(70, 75), f".m8n8k4{half}", "f", 8, 2, 2),
        kernel("half", "HMMA", since(75), f".m16n8k8{half}", "f", 4, 2, 1),
        kernel("bf16", "HMMA", since(80), ".m16n8k16.row.col.f32.bf16.bf16.f32", "f", 4, 4, 2),
        kernel("tf32", "HMMA", since(80), ".m16n8k8.row.col.f32.tf32.tf32.f32", "f", 4, 4, 2),
        kernel("half_sp", "HMMA", since(80), f"{SPARSE}.m16n8k16{half}", "f", 4, 2, 2, selector),
        kernel("int8", "IMMA", since(75), f".m8n8k16{eight}", "r", 2, 1, 1),
        kernel("int8_sp", "IMMA", since(80), f"{SPARSE}.m16n8k32{eight}", "r", 4, 2, 2, selector),
        kernel("bits_xor", "BMMA", since(75, 89), f"{bits}.xor.popc", "r", 2, 1, 1),
        kernel("bits_and", "BMMA", since(80, 90), f"{bits}.and.popc", "r", 2, 1, 1),
        kernel("bits_emulated", "IMMA", since(100), f"{bits}.and.popc", "r", 2, 1, 1),
        kernel("double", "DMMA", since(80), ".m8n8k4.row.col.f64.f64.f64.f64", "d", 2, 1, 1),
        kernel("fp8", "QMMA", since(89, 89) + since(120), fp8, "f", 4, 4, 2),
        kernel("fp8_emulated", "HMMA", since(90, 110), fp8, "f", 4, 4, 2),
        kernel("scaled8", "QMMA", since(120), f".m16n8k32{scaled8}", "f", 4, 4, 2, SCALES),
        kernel("scaled4", "OMMA", since(120), f".m16n8k64{scaled4}", "f", 4, 4, 2, SCALES),
        kernel("scaled8_sp", "QMMA", since(120), f"{SPARSE}.m16n8k64{scaled8}", "f", 4, 4, 4, selector + SCALES),
        kernel("scaled4_sp", "OMMA", since(120), f"{SPARSE}.m16n8k128{scaled4}", "f", 4, 4, 4, selector + SCALES),
        Kernel("int8_wmma", "IMMA", since(72), f"wmma.mma.sync.aligned.row.col.m16n16k16.s32.s8.s8.s32 {tiles};"),
    ]


def warpgroup_kernels():
    forms = [
        ("half", "HGMMA", ".m64n8k16.f32.f16.f16", "f", "1, 1, 1, 0"),
        ("tf32", "HGMMA", ".m64n8k8.f32.tf32.tf32", "f", "1, 1, 1"),
        ("tf32_sp", "HGMMA", ".sp.sync.aligned.m64n8k16.f32.tf32.tf32", "f", "r14, 0, 1, 1, 1"),
        ("int8", "IGMMA", ".m64n8k32.s32.s8.s8", "r", "1"),
        ("bits", "BGMMA", ".m64n8k256.s32.b1.b1.and.popc", "r", "1"),
        ("fp8", "QGMMA", ".m64n8k32.f32.e4m3.e4m3", "f", "1, 1, 1"),
    ]
    for name, instruction, form, accumulator, extra in forms:
        for place, a in [("shared", "x0"), ("registers", group("r", 4, 4))]:
            transpose_a = ", 0" if (name, place) == ("half", "shared") else ""
            body = wgmma(form, accumulator, a, extra + transpose_a)
            yield Kernel(f"group_{name}_{place}", instruction, ["sm_90a"], body)


def tensor_memory_kernels():
    with_int8 = [target for target in BLACKWELL if target != "sm_103a"]
    one, scales = ".cta_group::1.kind::", "r2, [r3], [r4],"
    forms = [
        ("half", "UTCHMMA", BLACKWELL, f"{one}f16", "r2,"),
        ("tf32", "UTCHMMA", BLACKWELL, f"{one}tf32", "r2,"),
        ("half_sp", "UTCHMMA", BLACKWELL, f".sp{one}f16", "[r5], r2,"),
        ("half_ws", "UTCHMMA", BLACKWELL, f".ws{one}f16", "r2,"),
        ("half_pair", "UTCHMMA", BLACKWELL, ".cta_group::2.kind::f16", "r2,"),
        ("int8", "UTCIMMA", with_int8, f"{one}i8", "r2,"),
        ("fp8", "UTCQMMA", BLACKWELL, f"{one}f8f6f4", "r2,"),
        ("scaled8", "UTCQMMA", BLACKWELL, f"{one}mxf8f6f4.block_scale", scales),
        ("scaled4", "UTCOMMA", BLACKWELL, f"{one}mxf4.block_scale", scales),
    ]
    for name, instruction, targets, form, extra in forms:
        for place, a in [("shared", "x0"), ("tensor", "[r6]")]:
            yield Kernel(f"memory_{name}_{place}", instruction, targets, tcgen05(form, a, extra))


PLAIN = "fma.rn.f32 f0, f1, f2, f0; fma.rn.f64 d0, d1, d2, d0;"
KERNELS = [
    Kernel("plain", None, since(70), PLAIN),
    # HFMA2.MMA, on the architectures that have it, runs on the ordinary units.
    Kernel("half_pairs", None, since(70), "fma.rn.f16x2 r0, r1, r2, r0; fma.rn.f16x2 r3, r4, r5, r3;"),
    Kernel("dot_product", None, since(70), "dp4a.s32.s32 r0, r1, r2, r0;"),
    # From sm_90 on these become VIADD, which has the opcode of Volta's HMMA.
    Kernel("additions", None, since(70), "".join(f"add.s32 r{n}, r{n}, r15;" for n in range(8))),
    Kernel("packed_additions", None, since(90), "add.s16x2 r0, r1, r2;"),
    *warp_kernels(),
    *warpgroup_kernels(),
    *tensor_memory_kernels(),
]


def function(name, body, linkage=".visible .entry"):
    slots = [(f"{prefix}{n}", kind) for prefix, kind, count in REGISTERS for n in range(count)]
    places = [(slot, kind, f"[base + {8 * index}]") for index, (slot, kind) in enumerate(slots)]
    lines = [
        f"{linkage} {name}(.param .u64 data) {{",
        ".reg .pred p; .reg .b64 base;",
        *(f".reg .{kind} {slot};" for slot, kind in slots),
        "ld.param.u64 base, [data];",
        *(f"ld.global.{kind} {slot}, {place};" for slot, kind, place in places),
        body,
        *(f"st.global.{kind} {place}, {slot};" for slot, kind, place in places),
        "ret; }",
    ]
    return "\n".join(lines)


def device_function(name, body):
    return function(name, body, ".visible .func")


def call(callee):
    return f"{{ .param .u64 argument; st.param.u64 [argument], base; call {callee}, (argument); }}"


ASSERT_DECLARATION = (
    ".extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);"
)
ASSERT = """setp.eq.u32 p, r0, 7; @!p bra holds;
    { .param .b64 a; .param .b64 b; .param .b32 c; .param .b64 d; .param .b64 e;
    st.param.b64 [a], x0; st.param.b64 [b], x0; st.param.b32 [c], r1; st.param.b64 [d], x0; st.param.b64 [e], x1;
    call __assertfail, (a, b, c, d, e); }
    holds:"""
PRINT_DECLARATION = ".extern .func (.param .b32 count) vprintf(.param .b64 a, .param .b64 b);"
PRINT = """{ .param .b64 a; .param .b64 b; .param .b32 count; st.param.b64 [a], x0; st.param.b64 [b], x1;
    call (count), vprintf, (a, b); }"""
TRIGGER_DEPENDENTS = "griddepcontrol.launch_dependents;"


def call_through_pointer():
    return """{ .param .u64 argument; st.param.u64 [argument], base;
        signature: .callprototype _ (.param .u64 _); call x0, (argument), signature; }"""


def module(target, *functions, release=13):
    header = f".version {PTX_VERSIONS[release]}\n.target {target}\n.address_size 64"
    return "\n".join([header, *functions, ""])

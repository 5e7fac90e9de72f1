"""How `elmo_fast._cpu` is built: the kernels once for each instruction set, the rest once."""

import subprocess
import tempfile
from pathlib import Path

from csrc.ninja_build import BuildError, Recipe, Unit, binding_flags, cxx_command, link_command

_HERE = Path(__file__).parent

_AVX2 = ["-mavx2", "-mfma"]
_AVX512 = [*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
_X86_FLAGS = {
    "avx2": _AVX2,
    "avx2_vnni": [*_AVX2, "-mavxvnni"],
    "avx512": _AVX512,
    "avx512_vnni": [*_AVX512, "-mavx512vnni"],
    "avx512_bf16": [*_AVX512, "-mavx512vnni", "-mavx512bf16"],
    "avx512_amd": [*_AVX512, "-mavx512vnni", "-mavx512bf16", "-DELMO_FAST_AMD"],
    "avx512_amx": [*_AVX512, "-mavx512vnni", "-mavx512bf16", "-DELMO_FAST_AMX"],
}
_ARM_FLAGS = {
    "neon_dot": ["-march=armv8.2-a+dotprod"],
    "neon_i8mm": ["-march=armv8.2-a+dotprod+i8mm"],
    "neon_bf16": ["-march=armv8.2-a+dotprod+i8mm+bf16"],
}
_NEW_INSTRUCTIONS = {
    "-mavxvnni": "{vex} vpdpbusd %ymm0, %ymm0, %ymm0",
    "-mavx512bf16": "vdpbf16ps %zmm0, %zmm0, %zmm0",
    "-DELMO_FAST_AMX": "tdpbsud %tmm2, %tmm1, %tmm0",
    "-march=armv8.2-a+dotprod": "sdot v0.4s, v0.16b, v0.16b",
    "-march=armv8.2-a+dotprod+i8mm": "smmla v0.4s, v0.16b, v0.16b",
    "-march=armv8.2-a+dotprod+i8mm+bf16": "bfmmla v0.4s, v0.8h, v0.8h",
}


def recipe() -> Recipe:
    instruction_sets: dict[str, list[str]] = {"portable": []}
    for name, flags in (_X86_FLAGS | _ARM_FLAGS).items():
        if _accepts(flags):
            instruction_sets[name] = flags
    # Whatever CXXFLAGS says: the kernels round by adding and subtracting, and fusing a multiply and
    # an add only where the source says so keeps results bit-identical.
    command = [*cxx_command(), "-fno-fast-math", "-ffp-contract=off"]
    command.append("-DELMO_FAST_FOR_EACH_ISA(X)=" + " ".join(f"X({n})" for n in instruction_sets))
    units = [Unit("bindings", _HERE / "bindings.cpp", [*command, *binding_flags()])]
    for name, flags in instruction_sets.items():
        source = _HERE / "kernels" / "kernels.cpp"
        units.append(Unit(name, source, [*command, *flags, f"-DELMO_FAST_ISA={name}"]))
    for source in sorted(set(_HERE.glob("*.cpp")) - {units[0].source}):
        units.append(Unit(source.stem, source, command))
    return Recipe(units, link_command(), [])


def _accepts(flags: list[str]) -> bool:
    """False for a compiler or an assembler that is too old, or is for another architecture."""
    source = "\n".join(f'asm("{_NEW_INSTRUCTIONS[f]}");' for f in flags if f in _NEW_INSTRUCTIONS)
    command = [*cxx_command(), *flags, "-Werror", "-c", "probe.cpp", "-o", "probe.o"]
    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "probe.cpp").write_text(source + "\n", "utf-8")
            return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0
    except OSError as error:
        raise BuildError(f"no C++ compiler works ({command[0]}: {error.strerror})") from error

"""The built-in profiles that have a compiler, and what their listings must show."""

from dataclasses import dataclass

from bench.compilers.vendors import Adreno, Amd, Compiler, Intel, Mali

# Each kind of work that a unit can take, and a pattern for a kernel's source that shows it.
WORKS = {
    "f16": r"void k_contract.*(mma_\w+_f16|fma\(as_half2)",
    "int8": r"void k_contract.*mma_\w+_int8",
    "attention": r"void k_attention.*mma_\w+_f16",
    "4-bit": r"void k_contract.*mma_\w+_f16",
}
EVERY_WORK = frozenset(WORKS)


@dataclass(frozen=True)
class Gpu:
    compiler: Compiler
    works: frozenset[str]
    """The keys of `WORKS` that it has a unit for."""
    least_occupancy: int = 1
    """What every product's `Compiled.occupancy` must reach."""


TARGETS = {
    "amd-gfx1030-rocm": Gpu(Amd("gfx1030"), frozenset({"f16", "int8"})),
    "amd-gfx1100-rocm": Gpu(Amd("gfx1100"), EVERY_WORK - {"4-bit"}),
    "amd-gfx1150-apu": Gpu(Amd("gfx1150"), EVERY_WORK - {"4-bit"}),
    "amd-gfx1201-rocm": Gpu(Amd("gfx1201"), EVERY_WORK),
    "amd-gfx942-rocm": Gpu(Amd("gfx942"), EVERY_WORK),
    "intel-igpu-46d1": Gpu(Intel("adl-n"), frozenset({"int8"}), 16),
    "intel-arc-a770": Gpu(Intel("dg2-g10"), EVERY_WORK, 16),
    "intel-arc-b580": Gpu(Intel("bmg-g21"), EVERY_WORK, 16),
    "intel-lunar-lake": Gpu(Intel("lnl-m"), EVERY_WORK, 16),
    "rusticl-freedreno-a690": Gpu(Adreno("660"), frozenset({"int8"})),
    "mali-g610": Gpu(Mali("a867"), frozenset({"f16", "int8"})),
}

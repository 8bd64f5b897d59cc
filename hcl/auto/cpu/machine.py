"""What the CPU's planner assumes of the processor."""

from __future__ import annotations

from dataclasses import dataclass

from hcl.codegen.llvm.processor import chosen_processor
from hcl.ir.storage import cell_bits
from hcl.ir.types import Type
from hcl.support.cores import usable_cores


@dataclass(frozen=True)
class Machine:
    vector_bits: int
    registers: int
    cores: int

    @staticmethod
    def chosen() -> Machine:
        processor = chosen_processor()
        has_few = processor.is_x86 and processor.vector_bits < 512
        # Even on one core, the schedule says which loop threads would share.
        return Machine(processor.vector_bits, 16 if has_few else 32, max(usable_cores(), 2))

    def lanes(self, dtype: Type) -> int:
        return max(self.vector_bits // cell_bits(dtype.bits), 1)

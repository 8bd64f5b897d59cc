"""A builder whose stack outlives the functions that use it, so that a task can return and resume.

A single function for all tasks would not need this, but LLVM's time on it would be quadratic.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hcl.codegen.llvm.abi import EXIT
from hcl.codegen.llvm.builder import Builder
from hcl.ir.types import BOOL

# Inlined, a task keeps its state in registers and runs 1.5 times as fast.
MOST_INLINED = 16
_PLACE = re.compile(r"%(words|arrays)\.(\d+)\b")
_REGION = re.compile(r"%r\d+\b")


class FrameBuilder(Builder):
    """Words are kept apart from arrays, so that LLVM knows that no index can reach one."""

    def __init__(self, declarations: set[str], definitions: list[str], functions: int) -> None:
        super().__init__(declarations)
        self._definitions = definitions
        self._attributes = "#0" if functions <= MOST_INLINED else "noinline #0"
        self._sizes = {"words": 0, "arrays": 0}

    def stack(self, size: int) -> str:
        frame, alignment = ("words", 8) if size == 8 else ("arrays", 64 if size >= 64 else 16)
        offset = -(-self._sizes[frame] // alignment) * alignment
        self._sizes[frame] = offset + size
        return f"%{frame}.{offset}"

    def define(self, heading: str, epilogue: str = "ret void") -> str:
        for frame, size in self._sizes.items():
            memory = super().stack(max(size, 64))
            self._entry.append(f"%{frame} = getelementptr i8, ptr {memory}, i64 0")
        self._entry += _places(self._lines)
        return super().define(heading, epilogue)

    @contextmanager
    def function(self) -> Iterator[None]:
        """What is written inside becomes a function, and here a call. It uses no outer value.

        It returns at its end, and a jump to EXIT there is one here too.
        """
        outer, label = self._lines, self.label
        self._lines = []
        self.start_block("start")
        yield
        lines, self._lines, self.label = self._lines, outer, label
        regions = sorted(set(_REGION.findall("\n".join(lines))))
        pointers = ["%words", "%arrays", *regions]
        name = f"@task{len(self._definitions)}"
        parameters = ", ".join(["ptr %state", *(f"ptr noalias {each}" for each in pointers)])
        body = [
            "entry:",
            *_places(lines),
            "br label %start",
            *lines,
            "ret i1 0",
            f"{EXIT}:",
            "ret i1 1",
        ]
        self._definitions.append(
            "\n".join(
                [f"define internal i1 {name}({parameters}) {self._attributes} {{", *body, "}"]
            )
        )
        arguments = ", ".join(f"ptr {each}" for each in ["%state", *pointers])
        with self.when(self.value(f"call i1 {name}({arguments})", BOOL)):
            self.jump(EXIT)


def _places(lines: Sequence[str]) -> list[str]:
    used = dict.fromkeys(_PLACE.findall("\n".join(lines)))
    return [
        f"%{frame}.{at} = getelementptr inbounds i8, ptr %{frame}, i64 {at}" for frame, at in used
    ]

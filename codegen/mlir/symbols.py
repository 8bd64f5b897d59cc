"""The module-level symbols: constants, messages, and the run-time support functions."""

from __future__ import annotations

from hcl.codegen.mlir.syntax import dense, memref_type, string
from hcl.codegen.names import C_LIBRARY, Names
from hcl.ir import storage
from hcl.ir.buffer import Buffer

TEXT = "memref<?xi8>"
_WRITE = f"""\
func.func private @hcl_write(%text: {TEXT}) {{
  %c0 = arith.constant 0 : index
  %size = memref.dim %text, %c0 : {TEXT}
  affine.for %at = 0 to %size {{
    %byte = affine.load %text[%at] : {TEXT}
    %character = arith.extui %byte : i8 to i32
    %written = func.call @putchar(%character) : (i32) -> i32
  }}
  return
}}"""
_FAIL = """\
func.func private @hcl_fail() {
  %status = arith.constant 1 : i32
  func.call @exit(%status) : (i32) -> ()
  return
}"""


class Symbols:
    def __init__(self) -> None:
        self.names = Names((*C_LIBRARY, "hcl_write", "hcl_fail"))
        self.library: dict[str, str] = {}
        self._globals: list[str] = []
        self._constants: dict[object, str] = {}
        self._runtime: dict[str, None] = {}

    def constant(self, buffer: Buffer) -> str:
        """The symbol of the global that holds a read-only buffer."""
        assert buffer.data is not None
        contents = dense(storage.decode(buffer.data, buffer.dtype), buffer.shape, buffer.dtype)
        return self._global(buffer.name, memref_type(buffer.shape, buffer.dtype), contents, "")

    def text(self, data: bytes) -> str:
        contents = f'dense<"0x{data.hex().upper()}">'
        return self._global("text", f"memref<{len(data)}xi8>", contents, f"  // {string(data)}")

    def _global(self, name: str, kind: str, contents: str, remark: str) -> str:
        if (kind, contents) not in self._constants:
            symbol = self._constants[kind, contents] = self.names.declare(name)
            head = f'memref.global "private" constant @{symbol}'
            self._globals.append(f"{head} : {kind} = {contents}{remark}")
        return f"@{self._constants[kind, contents]}"

    def write(self, text: str) -> str:
        """The call that prints a value of type TEXT."""
        self.library["putchar"], self._runtime[_WRITE] = "(i32) -> i32", None
        return f"func.call @hcl_write({text}) : ({TEXT}) -> ()"

    def fail(self) -> str:
        """The call that ends the process."""
        self.library["exit"], self._runtime[_FAIL] = "(i32) -> ()", None
        return "func.call @hcl_fail() : () -> ()"

    def above(self) -> list[str]:
        declared = [
            f"func.func private @{name}{kind}" for name, kind in sorted(self.library.items())
        ]
        return ["\n".join(lines) for lines in (self._globals, declared) if lines]

    def below(self) -> list[str]:
        return list(self._runtime)

"""LLVM IR to an object's bytes. It needs only llvmlite, so that it starts quickly as a script.

The script takes `Options` as JSON in its argument and the IR on its input, and prints the object.
"""

from __future__ import annotations

import json
import sys
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager


class Options(NamedTuple):
    triple: str
    cpu: str
    features: str
    optimize: bool
    # For an object file: the one function that it exports, and the name that it gets.
    public: str = ""
    name: str = ""


@cache
def initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # Past 64 bits LLVM would call a compiler's run-time library, which Python may not have.
    llvm.set_option("", "-expand-div-rem-bits=64")
    llvm.set_option("", "-expand-fp-convert-bits=64")


@cache
def _machine(triple: str, cpu: str, features: str, optimize: bool, in_process: bool) -> Any:
    initialize()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=cpu,
        features=features,
        opt=2 if optimize or not in_process else 0,
        jit=in_process,
        **({} if in_process else {"reloc": "pic", "codemodel": "small"}),
    )


def prepared(text: str, options: Options, *, in_process: bool) -> tuple[Any, Any]:
    """A target machine, and the module ready for it."""
    machine = _machine(*options[:4], in_process)
    # A context of its own takes its types and constants with it when it goes.
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    if options.optimize:
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = tuning.slp_vectorization = True
        builder = llvm.create_pass_builder(machine, tuning)
        manager = builder.getModulePassManager()
        manager.run(module, builder)
        # llvmlite's own clean-up is hidden by a base class, and the passes would leak.
        NewPassManager._dispose(manager)
        manager.detach()
    return machine, module


def object_code(text: str, options: Options) -> bytes:
    machine, module = prepared(text, options, in_process=not options.public)
    if options.public:
        for function in module.functions:
            if not function.is_declaration and function.name != options.public:
                function.linkage, function.name = "internal", f"{options.name}.{function.name}"
        module.get_function(options.public).name = options.name
    return bytes(machine.emit_object(module))


if __name__ == "__main__":
    given = Options(*json.loads(sys.argv[1]))
    sys.stdout.buffer.write(object_code(sys.stdin.buffer.read().decode(), given))

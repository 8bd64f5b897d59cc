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


def _optimize(module: Any, machine: Any) -> None:
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = True
    builder = llvm.create_pass_builder(machine, tuning)
    manager = builder.getModulePassManager()
    manager.run(module, builder)
    # llvmlite's own clean-up is hidden by a base class, and the passes would leak.
    NewPassManager._dispose(manager)
    manager.detach()


def compiled(text: str, options: Options, *, as_assembly: bool = False) -> bytes:
    machine = _machine(*options[:4], not (options.public or as_assembly))
    # A context takes its types and constants with it, so it must go after its module.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        if options.optimize:
            _optimize(module, machine)
        if options.public:
            for function in module.functions:
                if not function.is_declaration and function.name != options.public:
                    function.linkage, function.name = "internal", f"{options.name}.{function.name}"
            module.get_function(options.public).name = options.name
        code = (
            machine.emit_assembly(module).encode() if as_assembly else machine.emit_object(module)
        )
        return bytes(code)


if __name__ == "__main__":
    given = Options(*json.loads(sys.argv[1]))
    sys.stdout.buffer.write(compiled(sys.stdin.buffer.read().decode(), given))

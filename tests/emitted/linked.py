"""Links the `cpu` target's object files into a plain C program with gcc, and runs it."""

from dataclasses import replace

import hcl
from hcl.ir.storage import cell_bytes
from hcl.support.files import write_folder
from hcl.targets.table import find_target
from tests.emitted.runner import Runner, need, process, split_output, succeed

C_FLAGS = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]


class Linked(Runner):
    """All the programs go into one executable, which also shows that their symbols do not clash."""

    def __init__(self, programs):
        super().__init__([hcl.lower(program, "cpu") for program in programs])
        lines, cases = ["#include <stdio.h>", "#include <stdlib.h>"], []
        for at, module in enumerate(self.modules):
            write_folder(
                self.folder / str(at), find_target("cpu").files(replace(module, name=f"f{at}"))
            )
            lines.append(f'#include "{at}/kernel.h"')
            sizes = [param.size * cell_bytes(param.dtype) for param in module.params]
            loads = "".join(f"p[{n}] = load({size}); " for n, size in enumerate(sizes))
            saves = "".join(f"fwrite(p[{n}], 1, {size}, stdout); " for n, size in enumerate(sizes))
            call = f"f{at}({', '.join(f'p[{n}]' for n in range(len(sizes)))})"
            cases.append(f"case {at}: {loads} status = {call}; if (!status) {{ {saves} }} break;")
        most = max(len(module.params) for module in self.modules)
        lines.append(f"""
            void *p[{most + 1}];
            void *load(size_t size) {{
              void *cells = malloc(size);
              return fread(cells, 1, size, stdin) == size ? cells : NULL;
            }}
            int main(int count, char **words) {{
              int status = 99;
              switch (atoi(words[count - 1])) {{ {" ".join(cases)} }}
              return status;
            }}""")
        (self.folder / "main.c").write_text("\n".join(lines))
        objects = [f"{at}/kernel.o" for at in range(len(self.modules))]
        succeed([need("gcc"), *C_FLAGS, "main.c", *objects, "-lm", "-pthread"], cwd=self.folder)

    def execute(self, at, data):
        return split_output(*process([self.folder / "a.out", str(at)], data), len(data))

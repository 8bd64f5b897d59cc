"""python -m tests.guards.public_names: records the names that the manual and tutorials show.

The record is a set of facts, one on each line. Whatever is added to hcl leaves them all true.
"""

import argparse
import enum
import inspect
import re
from pathlib import Path

import hcl
from hcl.cli.main import _parser
from hcl.ops import bnn
from hcl.passes.pipeline import PASSES
from hcl.schedule.stages import StageSchedule
from hcl.targets.table import TARGETS
from hcl.trace.handles import Axis, BufferHandle, StageHandle
from hcl.trace.values import Value

RECORD = Path(__file__).with_name("stored") / "public_names.txt"
# Users hold these, though they never name their classes.
_HELD = (StageSchedule, StageHandle, Axis, BufferHandle, Value)
_MADE_BY_HCL = (hcl.Executable, hcl.Module, hcl.Schedule, hcl.Tensor)
# The manual uses these words, but not for the members that have their names.
_OTHER_SENSES = {"derived", "key", "storage"}
_PLAIN = (type(None), bool, int, float, str, tuple, enum.Enum)


def _call(name, function):
    """One line for all that a call must give, and one for each argument that it may."""
    parameters = list(inspect.signature(function).parameters.values())
    parameters = parameters[bool(parameters) and parameters[0].name == "self" :]
    starred = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    required = [p.name for p in parameters if p.default is p.empty and p.kind not in starred]
    yield f"{name}({', '.join(required)})"
    for at, each in enumerate(parameters):
        if each.kind in starred:
            yield f"{name} takes {starred[each.kind]}"
        elif each.default is not each.empty:
            place = "" if each.kind == each.KEYWORD_ONLY else f" at {at}"
            default = f"={each.default!r}" if isinstance(each.default, _PLAIN) else ""
            yield f"{name} takes {each.name}{default}{place}"


def _class(name, kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("hcl")]
    if issubclass(kind, Exception):
        bases = (
            base for base in kind.__mro__[1:-2] if hasattr(hcl, base.__name__) or base not in own
        )
        yield from (f"{name} is a {base.__name__}" for base in bases)
        return
    makes = any("__init__" in vars(base) for base in own) and kind not in (*_HELD, *_MADE_BY_HCL)
    yield from _call(name, kind) if makes else [name]
    members = {key for base in own for key in (*vars(base), *inspect.get_annotations(base))}
    for key in (key for key in members if not key.startswith("_")):
        member = getattr(kind, key, None)
        yield from (
            _call(f"{name}.{key}", member) if inspect.isfunction(member) else [f"{name}.{key}"]
        )


def _named(name, thing):
    if inspect.isclass(thing):
        return _class(name, thing)
    return _call(name, thing) if inspect.isfunction(thing) else [name]


def _command(name, parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                yield from _command(f"{name} {word}", inner)
            continue
        for flag in action.option_strings or [action.dest.upper()]:
            default = f" is {action.default} by default" if action.choices else ""
            yield f"{name} {flag}{default}"
            yield from (f"{name} {flag} {choice}" for choice in action.choices or ())


def facts():
    named = {f"hcl.{name}": getattr(hcl, name) for name in hcl.__all__}
    named |= {f"hcl.ops.{name}": getattr(hcl.ops, name) for name in hcl.ops.__all__}
    for module in (hcl.debug, hcl.types):
        named |= {f"{module.__name__}.{name}": None for name in module.__all__}
    named |= {
        f"hcl.op.bnn.{name}": function
        for name, function in inspect.getmembers(bnn, inspect.isfunction)
        if function.__module__ == bnn.__name__ and not name.startswith("_")
    }
    named |= {kind.__name__: kind for kind in _HELD}
    return {
        *(fact for name, thing in named.items() for fact in _named(name, thing)),
        *_command("hcl", _parser()),
        *(f"target {name}" for name in TARGETS),
        *(f"pass {name}" for name in PASSES),
    }


def shown(facts, root=Path(__file__).parents[2]):
    """The facts about names that the manual or a tutorial spells as code."""
    pages = (root / "README.md", *root.glob("docs/*.md"), *root.glob("tutorials/*.ipynb"))
    text = "\n".join(page.read_text() for page in pages if page.name != "architecture.md")
    attributes = set(re.findall(r"[.`](\w+)", text)) - _OTHER_SENSES
    words = {*re.findall(r"\w+", text), *re.findall(r"[\w-]+", text)}

    def is_shown(fact):
        first, *rest = re.split(r"[ (=]", fact)
        if first in ("hcl", "pass", "target"):
            return rest[0] in words or rest[0].startswith("-")
        is_optional = rest[:1] == ["takes"] and not rest[1].startswith("*")
        return first.rpartition(".")[2] in attributes and (not is_optional or rest[1] in words)

    return set(filter(is_shown, facts))


def recorded():
    return set(RECORD.read_text().splitlines())


if __name__ == "__main__":
    RECORD.write_text("".join(f"{fact}\n" for fact in sorted(recorded() | shown(facts()))))

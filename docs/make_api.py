"""Writes api.md from the docstrings of the public names."""

import inspect
import re
from enum import Enum
from pathlib import Path

import hcl
from hcl.ops import bnn
from hcl.schedule.stages import StageSchedule

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# API reference

`python docs/make_api.py` writes this page from the docstrings, so change those and not the page.
"""
# Each heading, and the modules whose names come under it.
TOPICS = {
    "Tensors and stages": "lang.compute lang.reductions trace lang.packing",
    "Statements and functions": "lang.control_flow lang.functions lang.printing",
    "Math": "lang.intrinsics",
    "Types, arrays and schemes": "lang.types ir.types lang.arrays schedule.scheme",
    "Schedules": "schedule",
    "Autoscheduling and tuning": "auto tuning",
    "Building": "driver.build driver.verify runtime devices ir.module",
    "Reports": "report driver.pictures",
    "PyTorch": "pytorch",
    "Binary networks": "ops.bnn",
    "Tensor operations": "ops",
    "Errors": "support.errors",
}
_UNSEEN = ("self", "cls", "mistaken")


def public_names():
    """Each name as a user spells it, with what it names. A class is followed by its members."""
    named = {f"hcl.{name}": getattr(hcl, name) for name in hcl.__all__} | {"s[B]": StageSchedule}
    named |= {f"hcl.ops.{name}": getattr(hcl.ops, name) for name in hcl.ops.__all__}
    named |= {f"hcl.op.bnn.{name}": each for name, each in _own_members(bnn)}
    for name, thing in sorted(named.items(), key=lambda pair: pair[0].lower()):
        if not inspect.ismodule(thing):
            topic = _topic(thing)
            yield topic, name, thing
            members = _own_members(thing) if inspect.isclass(thing) else ()
            prefix = name.removeprefix("hcl.")
            yield from ((topic, f"{prefix}.{member}", each) for member, each in members)


def _own_members(owner):
    home = owner.__name__ if inspect.ismodule(owner) else owner.__module__
    for name, member in sorted(vars(owner).items()):
        member = getattr(member, "__func__", member)
        is_own = inspect.isfunction(member) and member.__module__ == home
        if not name.startswith("_") and (is_own or isinstance(member, property)):
            yield name, member


def _topic(thing):
    home = f"{thing.__module__}."
    for topic, modules in TOPICS.items():
        if home.startswith(tuple(f"hcl.{module}." for module in modules.split())):
            return topic
    return "Building"


def description(thing):
    """Its own docstring: not an inherited one, or the signature that a dataclass makes up."""
    text = vars(thing).get("__doc__") if inspect.isclass(thing) else thing.__doc__
    is_made_up = inspect.isclass(thing) and (text or "").startswith(f"{thing.__name__}(")
    return "" if is_made_up else inspect.cleandoc(text or "")


def _signature(thing):
    """Without annotations. A class that only hcl makes has none."""
    if inspect.isclass(thing) and issubclass(thing, Enum):
        return ": " + ", ".join(thing.__members__)
    if inspect.isclass(thing) and thing.__module__ not in ("hcl.ir.types", "hcl.lang.types"):
        return ""
    if not callable(thing):
        return ""
    given = inspect.signature(thing).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name not in _UNSEEN]
    # A default that is a function or a member of an enumeration is shown by its name.
    text = str(inspect.Signature(bare))
    return re.sub(r"<(?:built-in )?(?:function )?([\w.]+)[^>]*>", r"\1", text)


def page():
    entries = list(public_names())
    topics = [topic for topic in TOPICS if any(entry[0] == topic for entry in entries)]
    anchors = (f"[{t}](#{t.lower().replace(',', '').replace(' ', '-')})" for t in topics)
    parts = [INTRODUCTION.strip(), " ·\n".join(anchors)]
    for topic in topics:
        parts.append(f"## {topic}")
        for _, name, thing in (entry for entry in entries if entry[0] == topic):
            level = "###" if name.startswith("hcl.") or "." not in name else "####"
            parts += [f"{level} `{name}{_signature(thing)}`", description(thing)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())

"""Dead code elimination: removes what affects no parameter, print or assertion."""

from __future__ import annotations

from dataclasses import replace

from hcl.ir import stmt as s
from hcl.ir.directives import Derive, Directive
from hcl.ir.expr import Const
from hcl.ir.module import Module
from hcl.ir.walk import blocks, expressions, rewrite, sources, targets, walk
from hcl.passes.analysis.unwritten import origins


def remove_dead_code(module: Module, before: Module | None = None) -> Module:
    """`T[i] = A[i]; B[i] = 1` becomes `B[i] = 1`, if nothing reads the intermediate T.

    Stages that are removed, here or since `before`, get a note and lose their directives.
    """
    live = _live_ids(module)
    # A copy refers to its origin, which must stay declared even if nothing reads it.
    declared = live | {buffer.root for buffer in module.buffers.values() if buffer.id in live}

    def keep(stmt: s.Stmt) -> s.Stmt | s.Block:
        if isinstance(stmt, s.Alloc):
            return stmt if stmt.buffer.id in declared else ()
        return stmt if _has_effect(stmt, live) or any(blocks(stmt)) else ()

    result = replace(module, body=rewrite(module.body, keep), replaced=())
    reason = "no read sees what it stores" if before else "its result reaches no output"
    dropped = [
        f"stage {stage.name} was dropped: {reason}"
        for stage in (before or module).stages.values()
        if stage.name and stage.id not in result.stages and _is_worth_a_note(stage, before)
    ]
    return replace(result, directives=surviving_directives(result)).with_notes(*dropped)


def _is_worth_a_note(stage: s.Stage, before: Module | None) -> bool:
    """Every tensor needs an initial value, so an overwritten constant is not a mistake."""
    values = [stmt.value for stmt in walk(stage.body) if isinstance(stmt, s.Store)]
    is_scheduled = any(isinstance(each, (s.For, s.Stage)) and each.hints for each in walk([stage]))
    return any(not before or is_scheduled or not isinstance(value, Const) for value in values)


def _has_effect(stmt: s.Stmt, live: set[int]) -> bool:
    match stmt:
        case s.Store(buffer=target) | s.Transfer(target=target) | s.Break(target=target):
            return target in live
        case s.Call():
            return stmt.function.effects.has_output or not live.isdisjoint(targets(stmt))
        case s.Let():
            return stmt.id in live
    return isinstance(stmt, (s.Print, s.Assert, s.Push, s.Pop))


def _live_ids(module: Module) -> set[int]:
    """The buffers and Lets whose values matter, and the loops and stages that do any work."""
    live = {param.id for param in module.params}

    def mark(block: s.Block) -> bool:
        any_live = False
        for stmt in reversed(block):
            inner = [mark(each) for each in blocks(stmt)]
            if not (any(inner) or _has_effect(stmt, live)):
                continue
            any_live = True
            if isinstance(stmt, (s.For, s.While, s.Stage)):
                live.add(stmt.id)
            live.update(sources(stmt), targets(stmt), origins(*expressions(stmt)))
        return any_live

    known = -1
    while known != len(live):
        known = len(live)
        mark(module.body)
    return live


def surviving_directives(module: Module) -> tuple[Directive, ...]:
    """Returns the directives whose buffers, loops and stages all still exist."""
    known = {*module.buffers, *module.loops, *module.stages}
    kept = []
    for directive in module.directives:
        if all(node_id in known for _, node_id in directive.references()):
            kept.append(directive)
            if isinstance(directive, Derive):
                known.add(directive.id)
    return tuple(kept)

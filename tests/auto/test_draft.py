import pytest

import hcl
from hcl.auto.draft import Draft


def two_stages():
    A = hcl.placeholder((8, 8), "A")
    B = hcl.compute((8, 8), lambda y, x: A[y, x] + 1, "B")
    C = hcl.compute((6, 8), lambda y, x: B[y, x] + B[y + 2, x], "C")
    return hcl.create_schedule([A, C]), A, B, C


def named(nodes, name):
    return [n for n, node in nodes.items() if node.name == name][-1]


def test_a_copy_takes_the_same_handles_and_goes_its_own_way():
    s, _, B, _ = two_stages()
    _, inner = s[B].split(B.x, 4)
    twin = s.copy()
    twin[B].unroll(inner)
    assert str(twin) == f"{s}\ns.stage('B').unroll(x_inner)"
    assert "unroll" not in str(s.module)


def test_calls_by_id_print_and_replay():
    s, *_ = two_stages()
    fresh, draft = s.copy(), Draft(s)
    row, tensor = named(draft.module.loops, "y"), named(draft.module.buffers, "B")
    lines = draft.schedule.reuse_at(draft.buffer(tensor), draft.owner(row), draft.axis(row))
    draft.schedule.partition(draft.buffer(draft.id_of(lines)), dim=1)
    exec(str(draft.schedule), {"s": fresh, "hcl": hcl})
    assert fresh.module == draft.module != s.module


def test_a_refused_attempt_leaves_nothing():
    s, _, B, _ = two_stages()
    draft = Draft(s)

    def calls():
        draft.schedule[B].split(B.x, 4)
        draft.schedule[B].unroll(B.x)

    assert not draft.attempt(calls)
    assert draft.module == s.module and str(draft.schedule) == ""


def test_stages_that_the_user_scheduled():
    s, _, B, C = two_stages()
    assert Draft(s).scheduled_by_user == set()
    s[C].unroll(C.x)
    assert Draft(s).scheduled_by_user == {named(s.module.stages, "C")}
    s[B].compute_inline()
    assert Draft(s).scheduled_by_user == set(s.module.stages)


def test_a_repeated_decision_gets_a_name_of_its_own():
    asked = []
    draft = Draft(two_stages()[0], lambda name, options: asked.append((name, options)) or 1)
    taken = [draft.choose("rows", options) for options in ([4, 4, 2], [8], [1, 3])]
    assert taken == [2, 8, 3]
    assert asked == [("rows", [4, 2]), ("rows (2)", [1, 3])]


def test_only_a_schedule_is_taken():
    with pytest.raises(hcl.APIError, match="not a Module"):
        hcl.autoschedule(two_stages()[0].module)

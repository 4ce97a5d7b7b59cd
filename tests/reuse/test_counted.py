"""No key can be left out of the fingerprint by oversight."""

import pytest
from msgspec.structs import replace

from launcher.model.pipeline import EnvReference, Lock, Pipeline, Program, Resources, Service, Task
from launcher.plan.work.counted import COUNTED, COUNTED_INDIRECTLY, NOT_COUNTED, counted_settings


@pytest.mark.parametrize("model", [Pipeline, Program, Task, Service, Resources, Lock])
def test_every_field_is_classed_once(model):
    fields = set(model.__struct_fields__) - set(Program.__struct_fields__ if model in (Task, Service) else ())
    classed = [name for table in (COUNTED, COUNTED_INDIRECTLY, NOT_COUNTED) for name in table.get(model, ())]
    assert sorted(classed) == sorted(fields), (
        "in launcher/plan/work/counted.py, say whether a change of this field must make a task with `reuse` run again"
    )


def test_a_field_that_nobody_has_classed_counts():
    class Later(Task, frozen=True, kw_only=True):
        precision: int = 32

    assert counted_settings(Later(name="a")) == counted_settings(Task(name="a"))
    assert counted_settings(Later(name="a", precision=16)) != counted_settings(Task(name="a"))


def test_arguments_that_only_print_alike_differ():
    spellings = [(("a b",),), (("a",), ("b",)), (("$X",),), ((EnvReference("X"),),)]
    found = {counted_settings(replace(Task(name="a"), args=args))["args"] for args in spellings}
    assert len(found) == len(spellings)

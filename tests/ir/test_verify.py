import pytest

from ad_compiler.ir.builder import Builder
from ad_compiler.ir.nodes import IF, Block, Const, Var
from ad_compiler.ir.types import FLAG, FLOAT32, FLOAT64, Type
from ad_compiler.ir.verify import InvalidIR, verify
from ad_compiler.primitives import elementwise as ew


def branching(other_arm):
    flag, x, result = Var(FLAG), Var(Type(FLOAT64)), Var(Type(FLOAT64))
    builder = Builder(Block([flag, x], results=[result]))
    with builder.inside(Block()) as arm:
        arm.results = [ew.exp.emit(builder, x)]
    builder.add(IF, [flag], {}, [result], [arm, Block(results=[other_arm(x, arm)])])
    return builder.block


def test_a_variable_of_one_arm_is_not_visible_in_the_other():
    verify(branching(lambda x, arm: x))
    with pytest.raises(InvalidIR, match="out of scope"):
        verify(branching(lambda x, arm: arm.results[0]))


def test_both_arms_give_the_type_of_the_result():
    with pytest.raises(InvalidIR, match="flows to"):
        verify(branching(lambda x, arm: Const(1, FLOAT32)))


def test_a_result_has_the_type_that_its_primitive_infers():
    block = branching(lambda x, arm: x)
    Builder(block).add(ew.exp, block.params[1:], {}, [Var(Type(FLOAT32))])
    with pytest.raises(InvalidIR, match="the type should be"):
        verify(block)

"""Every operator and combination of types against TFLite's reference kernels."""

import pytest

from operators.cases import CASES, ROWS, type_combinations
from operators.delegated import check_on_every_tier
from ulna import ops


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case):
    check_on_every_tier(case.build(), threaded=case.large)


def test_every_declared_operator_and_type_has_a_case():
    assert ROWS.keys() == ops.OPERATORS.keys()
    declared = {(op, *combination) for op in ops.OPERATORS for combination in type_combinations(op)}
    tested = {(case.op, case.words, case.output_word) for case in CASES}

    def without_index_widths(combinations):
        return {repr(combination).replace("i64", "i32") for combination in combinations}

    assert not without_index_widths(declared) - without_index_widths(tested)

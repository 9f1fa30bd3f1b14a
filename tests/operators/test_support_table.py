from pathlib import Path

from ulna.ops.support_table import support_table


def test_the_docs_are_current():
    text = (Path(__file__).parents[2] / "docs/operators.md").read_text(encoding="utf-8")
    assert text == support_table(), "run: python -m ulna.ops.support_table > docs/operators.md"

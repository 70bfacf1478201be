"""The Python examples. CTest runs the C++ ones."""

from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_gpt2_matches_float64_within_the_contract(run_python):
    program = (
        f"import runpy; runpy.run_path({str(EXAMPLES / 'gpt2_groups.py')!r}, None, '__main__')"
    )
    rows = [line.split() for line in run_python(program).splitlines()[1:]]
    assert [row[:2] for row in rows] == [
        ["mxfp4", "exact"],
        ["mxfp4", "mxfp4"],
        ["mxfp8", "exact"],
        ["mxfp8", "mxfp8"],
    ]
    for *_, share_of_bound, distance in rows:
        assert float(share_of_bound) <= 1
        assert 0 < float(distance.removesuffix("%")) < 25

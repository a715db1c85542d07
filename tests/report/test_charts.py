"""A chart's geometry is true to its numbers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpulearn import charts
from gpulearn.findings import UsageError
from gpulearn.report.figures.canvas import Label, Shape
from gpulearn.report.figures.charts import Scale, number
from gpulearn.report.figures.picture import NARROW, WIDE


def shapes(picture, role, width=WIDE):
    return [it for it in picture.canvas(width).items if isinstance(it, Shape) and it.role == role]


@pytest.mark.parametrize("width", [WIDE, NARROW])
def test_a_bars_length_is_in_proportion_to_its_value(width):
    picture = charts.bars("t", {"FP32": {512: 10, 1024: 30}, "TF32": {512: 20, 1024: 120}})
    lengths = [it.points[1][0] - it.points[0][0] for it in shapes(picture, "bar", width)]
    assert [it / lengths[0] for it in lengths] == pytest.approx([1, 2, 3, 12])
    assert "TF32 1024: 120" in picture.alt


def test_equal_ratios_are_equal_steps_on_logarithmic_axes():
    series = {"a": {"100": 16, "1": 1, "10": 4}}  # as a record gives them, and out of order
    (line,) = shapes(charts.lines("t", series, x="x", y="y", log="xy"), "series")
    (x0, y0), (x1, y1), (x2, y2) = line.points
    assert (x1 - x0, y1 - y0) == pytest.approx((x2 - x1, y2 - y1)) and x1 > x0 and y1 < y0


def test_a_point_on_a_guide_is_drawn_on_it():
    picture = charts.lines(
        "t", {}, x="x", y="y", guides={"roof": {1: 2, 5: 10}}, points={"<b>": (5, 10)}
    )
    (guide,), (dot,) = shapes(picture, "guide"), shapes(picture, "point")
    centre = [sum(axis) / len(dot.points) for axis in zip(*dot.points, strict=True)]
    assert centre == pytest.approx(guide.points[-1]) and "<b>" not in picture.svg


@given(st.lists(st.floats(1e-12, 1e15), min_size=1, max_size=6), st.booleans())
def test_everything_lies_on_the_axis_and_on_the_canvas(values, log):
    scale = Scale.over(values, log=log)
    assert all(-1e-6 <= scale.share(it) <= 1 + 1e-6 for it in [*values, *scale.ticks])
    assert 2 <= len(scale.ticks) <= 10
    bars = charts.bars("t", dict(enumerate(values)), log=log)
    lines = charts.lines("t", {"a": dict(zip(values, values, strict=True))}, x="", y="", log="x")
    for canvas in (bars.canvas(NARROW), lines.canvas(NARROW)):
        for item in canvas.items:
            for x, y in [(item.x, item.y)] if isinstance(item, Label) else item.points:
                assert 0 <= x <= NARROW and 0 <= y <= canvas.y


def test_numbers_are_written_for_reading():
    written = [number(it) for it in (0, 0.0123, -2.5, 51_200, 3e-4, 1e-7, 2.54e9)]
    assert written == ["0", "0.0123", "-2.5", "51,200", "3×10⁻⁴", "10⁻⁷", "2.5×10⁹"]


@pytest.mark.parametrize(
    ("draw", "said"),
    [
        (lambda: charts.bars("t", {}), "1 to 5 series"),
        (lambda: charts.bars("t", {"a": "fast"}), "must be numbers"),
        (lambda: charts.bars("t", {"a": 0}, log=True), "logarithmic"),
        (lambda: charts.lines("t", {"a": {1: float("nan")}}, x="", y=""), "nan has no place"),
        (lambda: charts.lines("t", {}, x="", y=""), "at least one value"),
        (lambda: charts.lines("t", {"a": {1: 1}}, x="", y="", log="z"), "`log` is"),
    ],
)
def test_what_cannot_be_drawn_is_refused(draw, said):
    with pytest.raises(UsageError, match=said):
        draw()


def test_an_axis_writes_all_its_ticks_in_one_way():
    near, far = (Scale.over([low, 1], log=True) for low in (0.01, 1e-4))
    assert list(map(near.label, near.ticks)) == ["0.01", "0.1", "1"]
    assert list(map(far.label, far.ticks)) == ["10⁻⁴", "10⁻³", "10⁻²", "10⁻¹", "10⁰"]

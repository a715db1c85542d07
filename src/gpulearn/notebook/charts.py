"""Draws charts of a lesson's own numbers. This module is `gpulearn.charts`."""

from gpulearn.report.figures.bit_fields import bit_fields
from gpulearn.report.figures.charts import bars, lines, spans

__all__ = ["bars", "bit_fields", "lines", "spans"]

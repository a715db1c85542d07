"""`gpulearn.charts`: the pictures that a lesson draws from its own figures."""

from gpulearn.report.figures.bit_fields import bit_fields
from gpulearn.report.figures.charts import bars, lines, spans

__all__ = ["bars", "bit_fields", "lines", "spans"]

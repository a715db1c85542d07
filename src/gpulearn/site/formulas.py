"""Turns the LaTeX between dollar signs into MathML, which browsers draw with no script."""

from __future__ import annotations

import html
import re

from bs4 import BeautifulSoup
from latex2mathml.converter import convert_to_element

from gpulearn.findings import UsageError


def typeset(page: BeautifulSoup) -> None:
    """Replace each formula that the `arithmatex` extension has marked with its MathML."""
    for holder in page.select(".arithmatex"):
        latex = holder.get_text()[2:-2].strip()
        try:
            formula = convert_to_element(
                latex, display="block" if holder.name == "div" else "inline"
            )
        except Exception as error:  # the library's errors share no base, and have no text
            raise UsageError(f"The formula {latex} has a fault: {type(error).__name__}") from None
        holder.clear()
        pending = [(holder, formula)]
        for parent, element in pending:
            text = html.unescape(element.text or "")
            if re.match(r"\\[A-Za-z]", text):
                raise UsageError(f"The formula {latex} uses {text}, which the site cannot draw.")
            attributes = {name: html.unescape(value) for name, value in element.attrib.items()}
            parent.append(tag := page.new_tag(element.tag, attrs=attributes, string=text))
            pending += [(tag, child) for child in element]

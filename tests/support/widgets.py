"""Operates the website's widgets with the keyboard alone, and reads what they show."""

import re

LESSONS = {
    "roofline": "lessons/1_pytorch/03_the_roofline/",
    "grid": "lessons/2_numba/08_blocks_and_grids/",
    "sectors": "lessons/2_numba/10_coalescing/",
    "race": "lessons/2_numba/11_shared_memory/",
    "banks": "lessons/2_numba/12_banks/",
}
# How many presses of Tab lead from the focus to a control, if only the visible ones take the focus.
_TABS = """(root, selector) => {
  const stops = [...root.querySelectorAll("input, select, button, [tabindex]")]
    .filter((stop) => stop.checkVisibility() && (stop.type !== "radio" || stop.checked));
  return stops.findIndex((stop) => stop.matches(selector)) - stops.indexOf(document.activeElement);
}"""
_ARROWS = """(name) => {
  const input = document.activeElement;
  if (input.name !== name) return null;
  const all = input.options ?? document.getElementsByName(name);
  if (input.type === "range") return [input.value, null, Math.max((input.max - input.min) / 10, 2)];
  return [input.value, [...all].map((option) => option.value), null];
}"""


class Player:
    """Operates one widget. `alone` hides the lesson's text, so that each key press is faster."""

    def __init__(self, page, name, *, alone=True):
        self.page, self.root = page, page.locator(f"#play-{name}")
        page.goto(f"{LESSONS[name]}#play-{name}")  # the next Tab starts from there
        if alone:
            page.add_style_tag(content="article > :not(.play), nav { display: none !important }")
        self.root.locator(".play-headline").wait_for()

    def press(self, key, times=1):
        for _ in range(times):
            self.page.keyboard.press(key)

    def tab_to(self, selector):
        tabs = self.root.evaluate(_TABS, selector)
        self.press("Tab" if tabs > 0 else "Shift+Tab", abs(tabs))

    def set(self, **settings):
        for name, value in settings.items():
            self.tab_to(f"[name={name}]")
            now, options, leap = self.page.evaluate(_ARROWS, name)
            if options:
                moves = options.index(str(value)) - options.index(now)
                self.press("ArrowDown" if moves > 0 else "ArrowUp", abs(moves))
            else:
                leaps = int((value - int(now)) / leap)  # a tenth of the slider at a time
                if leaps:
                    self.press("PageUp" if leaps > 0 else "PageDown", abs(leaps))
                    now = self.page.evaluate(_ARROWS, name)[0]
                moves = value - int(now)
                self.press("ArrowRight" if moves > 0 else "ArrowLeft", abs(moves))

    def push(self, button):
        self.tab_to(f"[name={button}]")
        self.press("Enter")

    @property
    def readout(self):
        return " ".join(self.root.locator("[role=status]").text_content().split())

    def numbers(self, pattern):
        """Return the numbers in the readout, at the places where the pattern has a #."""
        wanted = re.escape(pattern).replace(r"\#", r"(\d(?:[\d,.]*\d)?)")
        found = re.search(wanted, text := self.readout)
        assert found, (pattern, text)
        return [float(number.replace(",", "")) for number in found.groups()]

    def drawn(self, selector, attribute):
        script = "(all, name) => all.map((element) => element.getAttribute(name))"
        return self.root.locator(selector).evaluate_all(script, attribute)

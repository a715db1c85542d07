"""The browser's watch for faults can itself fail."""

import pytest

pytestmark = pytest.mark.slow


def test_errors_and_requests_that_leave_the_site_are_caught(page, faults):
    page.goto("")
    page.evaluate("console.error('on purpose'); setTimeout(() => { throw Error('thrown') })")
    page.evaluate("fetch('/beside-the-site').catch(() => {})")
    page.evaluate("fetch('missing.js').then(() => {})")
    page.wait_for_timeout(300)
    for expected in ("on purpose", "thrown", "left the site", "missing.js"):
        assert any(expected in fault for fault in faults)
    faults.clear()

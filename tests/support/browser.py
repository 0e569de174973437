"""Headless Chromium, for the report and the review page."""

import shutil
from contextlib import contextmanager

import pytest

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
SOUND = ["--autoplay-policy=no-user-gesture-required", "--mute-audio"]
needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")


@contextmanager
def chromium(**options):
    """A context, in which pages share their storage."""
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        program = shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=program, args=QUIET + SOUND)
        yield browser.new_context(**options)
        browser.close()

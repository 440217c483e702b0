import re
import shutil
from contextlib import closing, contextmanager

import pytest


def address_of(process):
    """The link that a page's process prints."""
    seen = ""
    for line in process.stderr:
        if found := re.search(r"http://\S+", line):
            return found[0]
        seen += line
    pytest.fail(f"it ended without a link:\n{seen}")


@contextmanager
def chromium():
    """The system's if there is one, or else the one that `make browser` has fetched."""
    from playwright.sync_api import sync_playwright

    options = {"executable_path": shutil.which("chromium"), "args": ["--enable-unsafe-swiftshader"]}
    with sync_playwright() as playwright, closing(playwright.chromium.launch(**options)) as browser:
        yield browser

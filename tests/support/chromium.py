"""Finds Chromium for the browser tests. Run as a script, it installs one if there is none."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

WHOLE = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
SHELL = "chromium-headless-shell"  # The same engine, without the toolbars that take half the CPU.
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def system_chromium(names=(SHELL, *WHOLE)):
    """Its path, or `None` to use Playwright's own."""
    return os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)


def install():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        if Path(playwright.chromium.executable_path).exists():
            return
    if shutil.which("apt-get") and os.geteuid() == 0:
        subprocess.run(["apt-get", "update", "-qq"], check=False)
        subprocess.run(["apt-get", "install", "-y", "-qq", SHELL], check=False)
    if not system_chromium():
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)


if __name__ == "__main__" and not system_chromium():
    install()

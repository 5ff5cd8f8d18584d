"""Installs the pinned browser libraries, and puts the top-level asset folders in the wheel."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

VENDORED = [
    "htmx.org/dist/htmx.min.js",
    "idiomorph/dist/idiomorph.min.js",
    "socket.io-client/dist/socket.io.esm.min.js",
]


class AssetsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if not (npm := shutil.which("npm")):
            raise RuntimeError("Glassdesk needs Node.js 26 to fetch its browser libraries.")
        flags = ["--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run([npm, "ci", *flags], cwd=root, check=True)
        vendor = root / "static" / "vendor"
        vendor.mkdir(exist_ok=True)
        for name in VENDORED:
            shutil.copy(root / "node_modules" / name, vendor)
        if version != "editable":
            for folder in ("static", "templates", "migrations"):
                build_data["force_include"][folder] = f"webapp/{folder}"

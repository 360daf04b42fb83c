"""`lpdip info`: show the versions of lpdip and its packages, and the devices."""

import platform
from argparse import Namespace
from importlib import metadata

from lpdip import __version__
from lpdip.io.files import EXTRAS, install_command
from lpdip_kernels import describe_devices

CORE = (
    "numpy",
    "numba",
    "scipy",
    "imageio",
    "pillow",
    "tifffile",
    "imagecodecs",
    "netpbmfile",
    "simplejpeg",
)


def run(options: Namespace) -> None:
    sections = {
        "Versions": {"lpdip": __version__, "python": platform.python_version()}
        | {package: _version(package) for package in CORE},
        "Extras": {package: _version(package) for package in EXTRAS},
        "Devices": describe_devices(),
    }
    for title, rows in sections.items():
        print(title)
        for name, text in rows.items():
            print(f"  {name:12} {text}")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return f"not installed: {install_command(package)}"

"""Lays out the package, and compiles what runs for each reading. The rest is in pyproject.toml."""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

sys.path.insert(0, str(Path(__file__).parent))
from compiler.translation import translate

# Each is installed beside its source, and Python imports the compiled one.
COMPILED = [
    "meterstream.broker.wire.batches",
    "meterstream.broker.wire.blocks",
    "meterstream.broker.wire.joining",
    "meterstream.broker.wire.json_rows",
    "meterstream.broker.wire.murmur",
    "meterstream.broker.wire.parsing",
    "meterstream.broker.wire.unpacking",
    "meterstream.broker.translation.block_writer",
    "meterstream.broker.translation.merge_times",
    "meterstream.broker.translation.translator",
    "meterstream.metering.core.advance",
    "meterstream.metering.core.revise",
    "meterstream.metering.core.counting_sort",
    "meterstream.tables.codec",
]

# Zig's C compiler comes from PyPI, so the machine needs none of its own.
_COMPILER = [sys.executable, "-m", "ziglang", "cc", "-O2", "-shared", "-fPIC", "-w", "-s"]
_COMPILER += ["-mcpu=baseline", "-fwrapv", "-DNDEBUG"]
_COMPILER += ["-fomit-frame-pointer", "-fno-stack-protector"]
_COMPILER += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
# Builds in temporary folders, as from a git URL, can share one cache through this variable.
_CACHE = os.environ.get("METERSTREAM_BUILD_CACHE", "build/compiled")


class Compile(build_ext):
    def finalize_options(self):
        super().finalize_options()
        self.parallel = True

    def build_extension(self, extension):
        """What was compiled from the same text is cached, which makes a rebuild quick."""
        text, target = translate(extension.name), Path(self.get_ext_fullpath(extension.name))
        recipe = repr((text, _COMPILER[1:], *map(version, ("cython", "vtx-yyjson", "ziglang"))))
        folder = Path(_CACHE, hashlib.sha256(recipe.encode()).hexdigest()[:16])
        if not (library := folder / target.name).exists():
            folder.mkdir(parents=True, exist_ok=True)
            (source := folder / "module.pyx").write_text(text, "utf-8")
            cython = [sys.executable, "-m", "cython", "--module-name", extension.name]
            subprocess.run([*cython, source], check=True)
            yyjson = Path(find_spec("yyjson").origin).parents[1]
            headers = ["-I", sysconfig.get_path("include"), "-I", yyjson]
            subprocess.run([*_COMPILER, *headers, folder / "module.c", "-o", library], check=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, target)


class CopyModules(build_py):
    def find_package_modules(self, package, package_dir):
        """Of the files at the root, only `__init__.py` belongs to the package."""
        found = super().find_package_modules(package, package_dir)
        return [module for module in found if package != "meterstream" or module[1] == "__init__"]


# The root installs as meterstream, and each of its folders that has a py.typed as meterstream.*.
_FOLDERS = [marker.parent for marker in sorted(Path().glob("*/py.typed"))]
_PACKAGES = [
    ".".join(("meterstream", *module.parent.parts))
    for folder in _FOLDERS
    for module in sorted(folder.rglob("__init__.py"))
]

setup(
    package_dir={"meterstream": "."},
    packages=["meterstream", *_PACKAGES],
    package_data={"meterstream": ["py.typed"]} | {package: ["**/*"] for package in _PACKAGES},
    exclude_package_data={"": ["*.pyc", "*.so"]},
    include_package_data=False,
    ext_modules=[Extension(name, []) for name in COMPILED],
    cmdclass={"build_ext": Compile, "build_py": CopyModules},
)

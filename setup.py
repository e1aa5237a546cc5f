"""Build every .pyx under c10/, and the inner loops once for each instruction set."""

import compileall
import os
import platform
import re
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from Cython.Build import cythonize
from Cython.Compiler import Errors
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.modified import newer_group

JOBS = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
SANITIZE = bool(os.environ.get("C10_SANITIZE"))
GENERATED = Path("build", "cython")
BUILD_COMMANDS = ("build", "bdist", "editable", "develop", "install")
LOOPS = "c10.op.cpu.loops."
RUNTIME = "c10.guts._cython_runtime"  # the code that Cython would otherwise put in every module

# Results must not depend on what the compiler chooses to contract or reorder.
FLAGS = ["-g0", "-fwrapv", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"]
FLAGS += ["-fvisibility=hidden", "-fno-strict-aliasing"]
FLAGS += ["-Wno-unreachable-code", "-Wno-unused-function"]
# Cython's inline functions look large to GCC, and a struct passed to one that is called stalls.
FLAGS += ["-fno-plt", "--param=max-inline-insns-single=250"]
# A rare path that has a function of its own must stay there, or the usual one pays for its frame.
FLAGS += ["-fno-inline-functions-called-once"]
# What Cython marks as unlikely, which is mostly the handling of errors, is built for size.
# Outside the loops, padding before each branch's target only adds bytes.
COMPACT = ["--param=builtin-expect-probability=100", "-falign-jumps=1", "-falign-labels=1"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-O1", "-g1"] * SANITIZE
# See Note [Unaligned elements]. Only -O3 would peel.
SANITIZERS += ["-fno-sanitize=alignment"] * SANITIZE
LOOP_FLAGS = ["-O3", "-finline-limit=500", "--param=vect-max-peeling-for-alignment=0"]
NO_TAILS = ["-fno-peel-loops", "--param=vect-epilogues-nomask=0"]
# For a module whose many samplers would each get a copy of its loops.
OWN_FLAGS = {"twister": ["-fno-inline-functions", *NO_TAILS]}
OWN_FLAGS["warp"] = ["-O2"]  # -O3 would unroll each of its many short loops.
# Its loops are written in vectors, and the few others are strided.
OWN_FLAGS["windows"] = ["-fno-version-loops-for-strides", "--param=vect-epilogues-nomask=0"]
LINKING = []
if "--inplace" not in sys.argv:  # In place, a profiler wants the names and the unwinding tables.
    FLAGS += ["-fno-asynchronous-unwind-tables"]
    LINKING += ["-Wl,-x" if sys.platform == "darwin" else "-Wl,-s"]
if sys.platform == "linux":
    LINKING += ["-Wl,-z,noseparate-code"]  # or each of many small modules is padded by two pages
if sys.platform == "darwin":  # A universal Python asks for both processors, and flags suit one.
    os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")
VARIANTS = {"default": []}
TARGET = os.environ.get("_PYTHON_HOST_PLATFORM", platform.machine())  # A cross build sets this.
if TARGET.endswith(("x86_64", "AMD64")):
    VARIANTS = {
        # Its vectors are so short that a narrower or unrolled loop for the tail only adds bytes.
        "v2": ["-march=x86-64-v2", *NO_TAILS, "-falign-jumps=1", "-falign-labels=1"],
        "v3": ["-march=x86-64-v3"],
        "v4": ["-march=x86-64-v4", "-mprefer-vector-width=512"],
    }
# These run seldom, or spend their time in Python, so they are built for size.
SMALL = """
    autograd/batching/ autograd/calls autograd/cycles autograd/tangents backend/ cpu/capability
    cpu/memory guts/tree guts/type_id interop/borrowing interop/dlpack interop/files/
    interop/lending interop/ndarray ir/interpreter jit/facts jit/op_tracer jit/unwatched jit/values
    lazy/ op/cpu/create/_in_order op/cpu/engine/_fused op/cpu/engine/_ufuncs op/cpu/engine/table
    op/cpu/linalg/eig_svd op/cpu/nn/_hinge op/create/rand op/create/ranges op/index/gather_scatter
    op/index/index_select op/linalg/shape_rules op/nn/ op/random op/shape/flip_roll op/shape/pad
    op/shape/repeat op/shape/tril_triu op/tensor/resize op/cpu/elementwise/_base_two
"""
# Patterns for the names of Cython's helpers that cost more in bytes, inlined, than they gain.
OUT_OF_LINE = r"""
    PyObject_(?:Call|CallNoArg|CallOneArg|FastCallDict|GetAttrStr) ParseKeywords IterFinish
    \w+_object_object PyLong_\w+(?:ObjC|CObj) [GS]etItemInt_Fast ListComp_Append\w*
    PyErr_GivenExceptionMatches Err(?:Fetch|Restore)InState
"""
DIRECTIVES = {
    "language_level": 3,
    "auto_pickle": False,
    "wraparound": False,
    "cdivision": True,
}
# Ops annotate parameters with kinds that only the binder knows, and Cython remarks on each. This is
# set on import, since from Python 3.14 Cython's workers are not forked.
Errors.LEVEL = 2


def extension(name: str, source: Path | None, flags: list[str], **options: list[str]) -> Extension:
    return Extension(
        name,
        [str(source)] if source else [],
        include_dirs=["c10/include", numpy.get_include()],
        # A bound method passes its own `self` as quickly as a test at every call would.
        define_macros=[("CYTHON_CLINE_IN_TRACEBACK", "0"), ("CYTHON_UNPACK_METHODS", "0")],
        extra_compile_args=FLAGS + flags + SANITIZERS,
        **options,
    )


def optimisation(source: Path) -> str:
    is_small = source.relative_to("c10").as_posix().startswith(tuple(SMALL.split()))
    return "-Os" if is_small else "-O2"


def variants(module: Extension) -> list[Extension]:
    """One build for each instruction set; `c10.op.cpu.loops` picks a folder at load."""
    source = Path(module.sources[0])
    builds = []
    for variant, flags in VARIANTS.items():
        # Object files are named after their source, so each build needs a source of its own.
        stub = source.with_suffix(f".{variant}.c")
        if not stub.exists():
            stub.write_text(f'#include "{source.name}"\n')
        Path(*LOOPS.split("."), variant).mkdir(exist_ok=True)
        name = f"{LOOPS}{variant}.{source.stem}"
        flags = LOOP_FLAGS + flags + OWN_FLAGS.get(source.stem, [])
        builds.append(extension(name, stub, flags, depends=[str(source)]))
    return builds


def without_traceback_frames(text: str) -> str:
    """Compiled functions have no source to show, and their frames bury the user's own line.

    A frame stays where an exception is caught, as Cython's handlers need a traceback.
    """
    frame = r'^ *__Pyx_AddTraceback\("(?:init )?c10.*\n(?! *if \(__Pyx_GetException)'
    return re.sub(frame, "", text, flags=re.MULTILINE)


def shortened(initialiser: re.Match[str]) -> str:
    """A module's body runs once, and is a tenth of the machine code as Cython writes it.

    It gains nothing from caching the names that it looks up. If it fails, so does the import, and
    to release its temporaries then would cost code at every statement that can raise.
    """
    text = initialiser[0].replace("GetModuleGlobalName(", "GetModuleGlobalNameUncached(")
    return re.sub(r"(?<=  __pyx_L1_error:;\n)(  __Pyx_XDECREF\(__pyx_t_\d+\);\n)+", "", text)


def with_helpers_out_of_line(text: str) -> str:
    names = "|".join(OUT_OF_LINE.split())
    start = rf"^static CYTHON_INLINE(?= [\w *]+__Pyx_(?:{names})\()"
    return re.sub(start, "static __attribute__((noinline))", text, flags=re.MULTILINE)


def trim(source: Path) -> None:
    text = source.read_text("utf-8")
    initialiser = r"^static CYTHON_SMALL_CODE int __pyx_pymod_exec_.*?^  __pyx_L0:;$"
    trimmed = re.sub(initialiser, shortened, text, count=1, flags=re.MULTILINE | re.DOTALL)
    if (trimmed := with_helpers_out_of_line(without_traceback_frames(trimmed))) != text:
        source.write_text(trimmed, "utf-8")


def extensions() -> list[Extension]:
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        sys.exit("c10 relies on the GIL, so it can't be built for a free-threaded Python.")
    modules = cythonize(
        [
            extension(".".join(path.with_suffix("").parts), path, [optimisation(path), *COMPACT])
            for path in sorted(Path("c10").rglob("*.pyx"))
        ]
        + [extension(RUNTIME, None, ["-O2"])],
        shared_utility_qualified_name=RUNTIME,
        build_dir=str(GENERATED),
        cache=os.environ.get("CYTHON_CACHE_DIR"),
        compiler_directives=DIRECTIVES,
        nthreads=JOBS,
    )
    for module in [] if SANITIZE else modules:
        trim(Path(module.sources[0]))
    loops = [build for m in modules if m.name.startswith(LOOPS) for build in variants(m)]
    return loops + [m for m in modules if not m.name.startswith(LOOPS)]


class Library(Extension):
    """The compiled modules of one package. See Note [One library for each folder]."""

    def __init__(self, package: str, modules: list[Extension]) -> None:
        super().__init__(f"{package}._compiled", [], extra_link_args=SANITIZERS or LINKING)
        self.modules = modules


def libraries() -> list[Library]:
    packages: dict[str, list[Extension]] = {}
    for module in extensions():
        packages.setdefault(module.name.rpartition(".")[0], []).append(module)
    return [Library(package, modules) for package, modules in packages.items()]


class BuildLibraries(build_ext):
    def run(self) -> None:
        super().run()
        names = {module.name for library in self.extensions for module in library.modules}
        names = {re.sub(rf"(?<={re.escape(LOOPS)})\w+\.", "", name) for name in names}
        listing = Path(self.get_ext_fullpath(RUNTIME)).with_name("compiled.txt")
        listing.write_text("\n".join(sorted(names)))

    def build_extensions(self) -> None:
        modules = [module for library in self.extensions for module in library.modules]
        with ThreadPoolExecutor(JOBS) as pool:
            objects = dict(zip(map(id, modules), pool.map(self.object_of, modules), strict=True))
        for library in self.extensions:
            library.extra_objects = library.depends = [objects[id(m)] for m in library.modules]
        super().build_extensions()

    def object_of(self, module: Extension) -> str:
        (path,) = self.compiler.object_filenames(module.sources, output_dir=self.build_temp)
        if self.force or newer_group(module.sources + module.depends, path, "newer"):
            self.compiler.compile(
                module.sources,
                output_dir=self.build_temp,
                macros=module.define_macros,
                include_dirs=module.include_dirs,
                extra_postargs=module.extra_compile_args,
            )
        return path


if __name__ == "__main__":
    # Translating takes a minute, which an sdist and the metadata can do without.
    builds = any(arg.startswith(BUILD_COMMANDS) for arg in sys.argv[1:])
    setup(ext_modules=libraries() if builds else [], cmdclass={"build_ext": BuildLibraries})
    # As an installer would, so that a build in place imports as fast where Python writes no cache.
    compileall.compile_dir("c10", quiet=1)

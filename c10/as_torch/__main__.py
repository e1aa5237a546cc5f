"""python -m c10.as_torch script.py ARGS"""

import argparse
import os
import runpy
import sys

from c10.as_torch import install


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m c10.as_torch",
        description="Run a Python program in which `import torch` gives c10.",
    )
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("-m", action="store_true", help="the program is a module, not a file")
    instead.add_argument(
        "--wheel",
        metavar="FOLDER",
        help="write a wheel that stands in for PyTorch in a package's requirements; print its path",
    )
    instead.add_argument(
        "--check",
        metavar="PATH_OR_PACKAGE",
        help="list the torch names in some source that c10 lacks; the status is 1 if there are any",
    )
    parser.add_argument("program", nargs=argparse.REMAINDER, help="a script and its arguments")
    options = parser.parse_args()
    if options.wheel:
        from c10.as_torch.wheel import write_wheel

        print(write_wheel(options.wheel))
        return
    if options.check:
        from c10.as_torch.check import report

        install()
        try:
            sys.exit(not all([report(target) for target in (options.check, *options.program)]))
        except ValueError as error:
            parser.error(f"--check: {error}")
    if not options.program:
        parser.error("expected a program to run")
    sys.argv = options.program
    program = sys.argv[0]
    if not options.m and not os.path.exists(program):
        parser.error(f"no such file: {program}")
    install()
    if options.m:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = os.path.dirname(os.path.realpath(program))
        runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    main()

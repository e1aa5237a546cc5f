"""The kernel behind eigenvalues and singular values: the one-sided Jacobi method.

A "rotate" stage copies a dense batch of matrices. It then rotates pairs of rows of each until their
first columns are orthogonal. The other columns only follow, so an identity there gathers the turns.
"""

from __future__ import annotations

from c10.codegen.printer import c_type
from c10.codegen.serial.printer import Call, LoopPrinter
from c10.codegen.target import Target
from c10.codegen.terms import Stage
from c10.guts.limits import finfo

# The largest element is about 1, so no square overflows. A NaN never converges.
FUNCTIONS = {
    "rotate_rows": """
/* Returns whether the first `length` columns of the rows became orthogonal. */
FUNCTION int rotate_rows_T(T* matrix, long rows, long width, long length, T tolerance) {
    for (int sweep = 0, turned = 0; sweep < 60; sweep++, turned = 0) {
        for (T* x = matrix; x < matrix + rows * width; x += width)
            for (T* y = matrix; y < x; y += width) {
                T xx = 0, yy = 0, xy = 0;
                for (long k = 0; k < length; k++)
                    xx += x[k] * x[k], yy += y[k] * y[k], xy += x[k] * y[k];
                if (fabs(xy) <= tolerance * (sqrt(xx * yy) + tolerance * tolerance / 4)) continue;
                T gap = (yy - xx) / 2, size = fabs(gap) + fabs(xy);
                gap /= size, xy /= size;
                T slope = xy / (gap + copysign(sqrt(gap * gap + xy * xy), gap));
                T secant = sqrt(1 + slope * slope);
                T sine = slope / secant, half = slope / (1 + secant);
                for (long k = 0; k < width; k++) {
                    T a = x[k], b = y[k];
                    x[k] = a - sine * (b + half * a), y[k] = b + sine * (a - half * b);
                }
                turned = 1;
            }
        if (!turned) return 1;
    }
    return 0;
}""",
}


def rotate_call(stage: Stage, target: Target) -> Call:
    """The terms are the matrices, and the number of columns to make orthogonal."""
    printer, (source, length) = LoopPrinter(target, [stage]), stage.terms
    (_, rows, width), kind, columns = stage.sizes, source.dtype, length.data[0]
    out, given = (
        printer.pointer(term.data.buffer, c_type(kind), term.data.offset)
        for term in (stage.target, source)
    )
    printer.written.add(stage.target.data.buffer)
    printer.stored.add(out)
    printer.line(f"memcpy({out}, {given}, {stage.count * kind.itemsize});")
    tolerance = printer.argument(finfo(kind).eps * max(columns, 4) ** 0.5, c_type(kind))
    with printer.counting("at", stage.count, rows * width):
        call = f"rotate_rows_{c_type(kind)}({out} + at, {rows}, {width}, {columns}, {tolerance})"
        printer.line(f"if (!{call}) error = BAD_VALUE;")
    return printer.call("rotate")

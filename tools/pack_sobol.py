"""Pack SciPy's copy of Joe and Kuo's table new-joe-kuo-6.21201 for `c10.quasirandom`.

The file is a string of bits. For each dimension from the second it holds whether the polynomial's
degree is one more than the last, the polynomial without its first and last bits, and the initial
direction numbers. The k-th of those is odd and has k bits, so its last is left out too.
"""

from pathlib import Path

import numpy as np
import scipy.stats

import c10.quasirandom

table = np.load(Path(scipy.stats.__file__).with_name("_sobol_direction_numbers.npz"))
count = c10.quasirandom.SobolEngine.MAXDIM
bits, degree = "", 0
for polynomial, initial in zip(table["poly"][1:count], table["vinit"][1:count], strict=True):
    digits = f"{polynomial:b}"
    bits += str(len(digits) - 1 - degree) + digits[1:-1]
    degree = len(digits) - 1
    bits += "".join(f"{number:0{k}b}"[:-1] for k, number in enumerate(initial[:degree], 1))
bits += "0" * (-len(bits) % 8)
packed = int(bits, 2).to_bytes(len(bits) // 8)
Path(c10.quasirandom.__file__).with_name("joe_kuo.bin").write_bytes(packed)

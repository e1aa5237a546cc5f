"""What the machine can do at best, and c10's share of it: `python -m benchmarks.limits`.

Also how time and memory grow with size, and what a second c10 process costs the first.
"""

import ctypes
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from functools import partial
from pathlib import Path

from c10.cpu.capability import features

import c10
from c10.ao.nn import QuantizedLinear

# Independent multiply-adds in registers; and sums that stream, or skip, the writing of a result.
SOURCE = """
typedef float lanes __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));  /* one register */
int lane_count(void) { return sizeof(lanes) / sizeof(float); }
double flops(long rounds, float x) {
    lanes sums[12], factor = x - (lanes){0};
    for (int i = 0; i < 12; i++) sums[i] = factor * (float)i;
    for (long r = 0; r < rounds; r++)
        _Pragma("GCC unroll 12") for (int i = 0; i < 12; i++) sums[i] = sums[i] * factor + factor;
    for (int i = 1; i < 12; i++) sums[0] += sums[i];
    return sums[0][0];
}
#define NARROW(name, instruction) void name(long rounds) { \\
    for (long r = 0; r < rounds; r++) __asm__ volatile( \\
        ".irp i,0,1,2,3,4,5,6,7,8,9,10,11\\n" \\
        instruction " %%zmm12, %%zmm12, %%zmm\\\\i\\n.endr" :); }
#ifdef __AVX512F__
NARROW(avx512_vnni, "vpdpbusd") NARROW(avx512_bf16, "vdpbf16ps")
#endif
double read_all(const lanes* a, long count) {
    lanes sums[4] = {0};
    for (long i = 0; i < count / 4; i++)
        _Pragma("GCC unroll 4")  /* so that the prefetcher sees one stream for each load */
        for (int run = 0; run < 4; run++) sums[run] += a[run * (count / 4) + i];
    return (sums[0] + sums[1] + sums[2] + sums[3])[0];
}
"""
ELEMENTS = 48_000_000  # far beyond any cache
ROUNDS = 80_000_000
PASSES = 20  # over them, so that starting the threads takes no share of the time
CONTENDER = "import c10, timeit; a = c10.rand(700, 700); print(timeit.timeit(a.exp, number=20000))"


def seconds(work, number=1):
    return min(timeit.repeat(work, number=number, repeat=7)) / number


def on_every_thread(work):
    threads = [threading.Thread(target=work, args=(i,)) for i in range(c10.get_num_threads())]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def compiled(folder):
    source, library = Path(folder, "limits.c"), Path(folder, "limits.so")
    source.write_text(SOURCE)
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def peak_of(work, lanes):
    """Operations a second, if `work` does ROUNDS of 12 multiply-adds of vectors."""
    took = seconds(lambda: on_every_thread(lambda _: work()))
    return c10.get_num_threads() * ROUNDS * 12 * lanes * 2 / took


def shares(machine):
    threads, lanes = c10.get_num_threads(), machine.lane_count()
    peak = peak_of(partial(machine.flops, ctypes.c_long(ROUNDS), ctypes.c_float(0.5)), lanes)
    matrix = c10.rand(2000, 2000)
    reached = 2 * 2000**3 / seconds(lambda: matrix @ matrix)
    print(
        f"float32 peak {peak / 1e9:.0f} GFLOP/s; a 2000x2000 product reaches {reached / peak:.0%}"
    )

    halves, layer = matrix.bfloat16(), QuantizedLinear.from_weight(matrix)
    for name, depth, work in (
        ("avx512_bf16", 2, lambda: halves @ halves),
        ("avx512_vnni", 4, lambda: layer(matrix)),
    ):
        if name in features():
            peak = depth * peak_of(partial(getattr(machine, name), ctypes.c_long(ROUNDS)), 16)
            reached = 2 * 2000**3 / seconds(work)
            print(f"{name} peak {peak / 1e9:.0f} GOP/s; that product reaches {reached / peak:.0%}")

    a, b = c10.rand(ELEMENTS), c10.rand(ELEMENTS)
    part = ELEMENTS // lanes // threads

    def read(thread):
        start = a.data_ptr() + 4 * lanes * part * thread
        for _ in range(PASSES):
            machine.read_all(ctypes.c_void_p(start), ctypes.c_long(part))

    bandwidth = PASSES * a.nbytes / seconds(lambda: on_every_thread(read))
    print(f"memory reads at {bandwidth / 1e9:.1f} GB/s; counting bytes read and written:")
    large, row = QuantizedLinear(1024, a.nbytes // 1024), c10.rand(1024)
    for name, work, streams in (
        ("a.sum()", a.sum, 1),
        ("a.clone()", a.clone, 2),
        ("a + b", lambda: a + b, 3),
        ("int8 row", lambda: large(row), 1),
    ):
        print(f"  {name:10} reaches {streams * a.nbytes / seconds(work) / bandwidth:.0%}")


def growth():
    print("from 3M to 30M elements, time and peak memory grow by:")
    for name in "exp", "sum", "cumsum", "softmax", "sort", "nonzero", "unique":
        costs = []
        for count in 3_000_000, 30_000_000:
            a = c10.rand(count)
            work = lambda: getattr(a, name)(*[0] * (name in ("cumsum", "softmax")))  # noqa: B023, E731
            c10.cpu.reset_peak_memory_stats()
            costs.append(
                (min(timeit.repeat(work, number=1, repeat=3)), c10.cpu.memory_stats()["peak_bytes"])
            )
        print(f"  {name:8} {costs[1][0] / costs[0][0]:5.1f}x {costs[1][1] / costs[0][1]:5.1f}x")


def sharing():
    def run(count):
        command = [sys.executable, "-c", CONTENDER]
        children = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(count)]
        return max(float(child.communicate()[0]) for child in children)

    print(f"two processes on the same cores each take {run(2) / run(1):.2f}x as long as one alone")
    c10.rand(1000, 1000).exp()
    time.sleep(0.01)
    before = time.process_time()
    time.sleep(0.5)
    print(f"an idle pool uses {(time.process_time() - before) / 0.5:.2%} of a core")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        shares(compiled(scratch))
    growth()
    sharing()

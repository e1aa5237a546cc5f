#!/usr/bin/env bash
# Builds c10 for aarch64 on an x86-64 Debian or Ubuntu, and runs pytest on it under QEMU.
#
#     tools/check_aarch64.sh tests/op -k matmul
#
# It needs `make build` first, and the packages gcc-aarch64-linux-gnu and qemu-user-static. The
# libraries go beside the native ones, under other names; all else goes to build/aarch64.
set -euo pipefail
cd "$(dirname "$0")/.."
native=${PYTHON:-.venv/bin/python}
work=$PWD/build/aarch64
root=$work/root
packages=$root/usr/lib/python3/dist-packages

if [[ ! -x $work/python ]]; then
    rm -rf "$work"
    mkdir -p "$work"/apt/{lists,archives}/partial "$root"
    touch "$work/apt/status"
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::Cache=$work/apt")
    apt+=(-o "Dir::State::Lists=$work/apt/lists" -o "Dir::State::Status=$work/apt/status")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
    for package in "$work"/apt/archives/*.deb; do dpkg --extract "$package" "$root"; done
    [[ -e $root/lib ]] || ln -s usr/lib "$root/lib"

    version=$(readlink "$root/usr/bin/python3")
    "$native" -m pip install --quiet --target "$packages" \
        --python-version "${version#python}" --only-binary :all: \
        --platform=manylinux{2014,_2_27,_2_28}_aarch64 \
        hypothesis mpmath numpy pip pytest safetensors scipy scipy-openblas32 setuptools threadpoolctl

    # With -0, sys.executable is this script, so that subprocesses are emulated too.
    cat > "$work/python" <<END
#!/bin/sh
export PYTHONHOME="$root/usr"
exec qemu-aarch64-static -cpu \${QEMU_CPU:-cortex-a72} -L "$root" -0 "\$0" "$root/usr/bin/python3" "\$@"
END
    chmod +x "$work/python"
fi

version=$(readlink "$root/usr/bin/python3")
tag=${version//[!0-9]/}
compiler=${CROSS_CC:-aarch64-linux-gnu-gcc}
headers="-I$root/usr/include/$version -I$packages/numpy/_core/include -idirafter $root/usr/include"
CC="$compiler $headers" LDSHARED="$compiler -shared" _PYTHON_HOST_PLATFORM=linux-aarch64 \
    SETUPTOOLS_EXT_SUFFIX=.cpython-$tag-aarch64-linux-gnu.so \
    "$native" setup.py --quiet build_ext --inplace
"$work/python" -m c10
# The emulated system has no compiler for the examples that are extensions.
"$work/python" -m pytest --ignore tests/examples/test_c_extension.py \
    --ignore tests/examples/test_cython_op.py "$@"

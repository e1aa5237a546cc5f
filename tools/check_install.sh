#!/usr/bin/env bash
# Installs the last commit as a stranger would, each way in a clean environment outside the checkout.
#
#     tools/check_install.sh python3.12 [sdist] [wheel] [git]
#
# Each way is a whole build, so CC="ccache gcc" saves minutes.
set -euo pipefail
python=${1:?give the Python to install for}
shift
checkout=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH

git clone --quiet "$checkout" clone
"$python" -m venv builder
builder/bin/pip install --quiet build
builder/bin/python -m build --sdist --outdir dist clone >/dev/null

for way in ${@:-sdist wheel git}; do
    "$python" -m venv "$way"
    pip="$way/bin/pip --quiet --no-cache-dir"
    case $way in
        sdist) $pip install dist/*.tar.gz ;;
        wheel) $pip wheel --no-deps --wheel-dir dist dist/*.tar.gz && $pip install dist/*.whl ;;
        git) $pip install "git+file://$work/clone" ;;
    esac
    "$way/bin/python" -m c10
    "$way/bin/python" clone/examples/demo.py >/dev/null
    bytes=$(find "$way"/lib/*/site-packages/c10{,-*} -type f -exec cat {} + | wc -c)
    echo "$way: ran the demo, and installs $bytes bytes"
    ((bytes < 20000000))
done

# In the last of them: the lowest versions allowed, and extensions built on the installed headers.
$pip install numpy==2.1.0 "scipy-openblas32==0.3.28.*" \
    Cython hypothesis pytest safetensors scipy setuptools
cp -R clone/tests clone/examples .
"$way/bin/python" -m c10
"$way/bin/python" -m pytest --import-mode=importlib --quiet tests/interop tests/test_linalg.py \
    tests/op/elementwise/test_pointwise.py tests/examples/test_{c_extension,cython_op}.py

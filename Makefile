# Everything installs into .venv. ARGS is passed on: make test ARGS="-k softmax".
PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: build demo test sanitize sanitized-build sanitized-fuzz lint bench oracle conformance fuzz clean
.PHONY: docs opencl cuda exports plain-c packages

build: .venv/has-build
	$(BIN)/python setup.py --quiet build_ext --inplace

demo: build
	$(BIN)/python examples/demo.py

test: build .venv/has-test
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist loadfile $(ARGS)

# Builds and tests a copy of the sources, so that the normal build is left alone. Python itself is
# not instrumented, so the runtime is preloaded; tests/conftest.py looks for leaks.
FUZZ_SECONDS ?= 60
SANITIZED = cd build/sanitize && PYTHONPATH=$$PWD PYTHONMALLOC=malloc \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:max_allocation_size_mb=2048 \
	UBSAN_OPTIONS=print_stacktrace=1 \
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" python
sanitized-build: .venv/has-test
	rm -rf build/sanitize/[!b]* build/sanitize/benchmarks
	mkdir -p build/sanitize
	tar -c --exclude=./build --exclude='*.so' --exclude=__pycache__ ./* | tar -x -C build/sanitize
	cd build/sanitize && C10_SANITIZE=1 python setup.py --quiet build_ext --inplace

sanitized-fuzz: sanitized-build
	$(SANITIZED) tools/fuzz.py --seconds $(FUZZ_SECONDS)

sanitize: sanitized-fuzz
	$(SANITIZED) -m pytest --capture=sys $(ARGS)

lint: build .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/cython-lint $$(find c10 examples tests -name '*.pyx' -o -name '*.pxd')
	$(BIN)/mypy
	$(BIN)/mypy --allow-untyped-defs examples/*.py
	$(BIN)/python tools/generate.py --check

# The manual as a site, in build/site. A broken link stops the build.
docs: build .venv/has-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# Peers that are not installed are skipped; `make oracle` installs PyTorch.
bench: build .venv/has-test
	$(BIN)/python -m pytest benchmarks --benchmark-quiet -q $(ARGS)

oracle: .venv/has-oracle

# PyTorch's own operator samples, with PyTorch as the oracle.
conformance: build .venv/has-oracle
ifdef ARGS
	$(BIN)/python tools/opinfo.py $(ARGS)
else
	printf '%s\n' forward gradgrad grad tangent errors aliases | \
	xargs -P 2 -n 1 $(BIN)/python tools/opinfo.py core nn wide spectral rest --check
	printf '%s\n' forward grad | xargs -P 2 -n 1 $(BIN)/python tools/opinfo.py \
	core nn wide spectral rest --dtypes complex64,complex128 --check
endif

# Jobs on other people's packages, on c10 and on PyTorch. ARGS=--time times them instead. The
# packages stay out of .venv's own, and with --no-deps none brings a CUDA build of PyTorch.
packages: build .venv/has-oracle .venv/packages
	PYTHONPATH=$(CURDIR)/.venv/packages $(BIN)/python tools/packages/run.py $(ARGS)

.venv/packages: tools/packages/requirements.txt | $(BIN)/python
	rm -rf $@ $@.new
	$(BIN)/python -m pip install --quiet --no-deps --target $@.new --requirement $<
	mv $@.new $@

fuzz: build
	$(BIN)/python tools/fuzz.py $(ARGS)

# The GPU tests with no GPU: PoCL runs the kernels on the CPU, and NVRTC compiles their CUDA forms.
opencl: build .venv/has-test .venv/has-opencl .venv/has-nvrtc /etc/OpenCL/vendors/pocl.icd
	C10_TEST_DEVICE=opencl C10_TEST_NVRTC=1 POCL_WORK_GROUP_SPECIALIZATION=0 \
	$(BIN)/python -m pytest -n auto tests/gpu $(ARGS)

/etc/OpenCL/vendors/pocl.icd:
	apt-get update && apt-get install --yes pocl-opencl-icd

# Exported C under the three compilers that it is for, and every op's samples under the sanitizers.
exports: build .venv/has-test .venv/has-oracle
	printf '%s\n' saved onnx | xargs -P 2 -n 1 $(BIN)/python tools/opinfo.py core nn --via

plain-c: build .venv/has-test /usr/bin/clang /usr/bin/arm-none-eabi-gcc
	C10_TEST_C=thorough $(BIN)/python -m pytest -n auto tests/export/test_c_*.py $(ARGS)

/usr/bin/clang /usr/bin/arm-none-eabi-gcc:
	apt-get update && apt-get install --yes --no-install-recommends \
	clang gcc-arm-none-eabi libnewlib-arm-none-eabi

# Checks the GPU, then times it, beside PyTorch if a CUDA build of that is installed.
cuda: build .venv/has-test .venv/has-cuda
	C10_TEST_DEVICE=cuda $(BIN)/python -m pytest -n auto tests/gpu
	$(BIN)/python -m pytest benchmarks/test_gpu.py --benchmark-quiet -q --rows 20 $(ARGS)

clean:
	rm -rf build
	find c10 -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv .venv
	echo "$(CURDIR)" > "$$($@ -c 'import site; print(site.getsitepackages()[0])')/c10.pth"

# Installs what one extra of pyproject.toml needs, or what the build needs, but not c10 itself,
# which is built in place.
.PRECIOUS: .venv/has-%
.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -c 'import tomllib; t = tomllib.load(open("$<", "rb")); p = t["project"]; \
	print(*t["build-system"]["requires"], *p["dependencies"], \
	*p["optional-dependencies"].get("$*", ()), sep="\n")' > $@.txt
	$(BIN)/python -m pip install --quiet --requirement $@.txt
	mv $@.txt $@

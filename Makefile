# Everything installs into .venv. ARGS is passed on: make test ARGS="-k softmax".
PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: build demo test lint bench oracle conformance clean

build: .venv/has-build
	$(BIN)/python setup.py --quiet build_ext --inplace

demo: build
	$(BIN)/python examples/demo.py

test: build .venv/has-test
	$(BIN)/python -m pytest $(ARGS)

lint: build .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/cython-lint $$(find c10 examples tests -name '*.pyx' -o -name '*.pxd')
	$(BIN)/mypy

# Peers that are not installed are skipped; `make oracle` installs PyTorch.
bench: build .venv/has-test
	$(BIN)/python -m pytest benchmarks --benchmark-quiet -q $(ARGS)

oracle: .venv/has-oracle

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

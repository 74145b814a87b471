PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint gpu-check test-compiled-mmcv test-onedl

demo: $(VENV)/.has-all
	$(BIN)/python tools/demo/run.py

test: $(VENV)/.has-test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 $(PYTEST_ARGS)

lint: $(VENV)/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu-check: $(VENV)/.has-test
	$(BIN)/python -c "import torch; torch.cuda.init()"
	$(MAKE) test
	$(BIN)/vitswin-mm bench --jobs 4

# The two targets below put another stack in front of the one in $(VENV), which stays as it is.
test-compiled-mmcv: build/compiled-mmcv
	PYTHONPATH=$(abspath $<) $(MAKE) test

test-onedl: build/onedl
	PYTHONPATH=$(abspath $<) $(MAKE) test

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-all: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[all]"
	touch $@

$(VENV)/.has-test: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[all,test]"
	touch $@

build/compiled-mmcv: | $(VENV)/.has-test
	PYTHON=$(BIN)/python tools/build_mmcv.sh build/wheels
	$(BIN)/python -m pip install --no-deps --target $@ build/wheels/mmcv-*.whl

build/onedl: | $(VENV)/.has-test
	PYTHON=$(BIN)/python MMCV=onedl-mmcv==2.3.6 tools/build_mmcv.sh build/wheels
	$(BIN)/python -m pip install --no-deps --target $@ build/wheels/onedl_mmcv-*.whl \
		onedl-mmengine==0.10.12 onedl-mmdetection==3.5.1 onedl-mmsegmentation==1.4.2
	$(BIN)/python -m pip install --target $@ imaug

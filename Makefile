PYTHON ?= python$(file < .python-version)
BIN := .venv/bin

.PHONY: quickstart test pytest lint gpu-check

quickstart: .venv/installed
	$(BIN)/python -m pu_lightning fit --config configs/quickstart.yaml

test: .venv/installed
	$(MAKE) --jobs 2 lint pytest

# A worker more than two cores, as the tests of Slurm mostly wait.
pytest: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

gpu-check: .venv/installed
	$(BIN)/python -m benchmarks.gpu_check $(PARTS) $(if $(PHOTOS),--photos $(PHOTOS))

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,onnx]'
	touch $@

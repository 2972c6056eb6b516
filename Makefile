# Every target sets up .venv first. ARGS reaches the command, as in `make train ARGS=seed=1`.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
PARTS := unilab_core unilab_rl unilab_viz plugins_example/chord plugins_example/classic \
  plugins_example/humanoid
TORCH := $(shell grep '^torch==' constraints.txt)
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=loadgroup
# Newton holds MuJoCo a release back, so the two are installed apart, and put first when needed.
WITH_NEWTON := PYTHONPATH=$(CURDIR)/.venv/newton
ON_LOWEST := tests/lowest tests/core tests/viz/test_player.py tests/viz/test_model_view.py \
  tests/chord/test_importing.py tests/chord/test_recordings.py tests/chord/test_stored_checks.py
# Tests start many processes, and each would otherwise compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup train test test-fast check docs lowest gpu benchmark dist

setup: .venv/.parts
ifdef EXTRAS
	$(INSTALL) --editable 'unilab_core[$(EXTRAS)]'
endif

train: .venv/.parts
	$(BIN)/unilab-train --task chord_bimanual $(ARGS)

test: .venv/.dev .venv/.newton
	$(PYTEST) -m 'not newton' $(ARGS)
	$(WITH_NEWTON) $(PYTEST) -m newton $(ARGS) || [ $$? = 5 ] # ARGS may choose none

test-fast: .venv/.dev
	$(PYTEST) -m 'not slow' $(ARGS)

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/mkdocs build --quiet

lowest: .venv-lowest/.done
	.venv-lowest/bin/pytest -m 'not slow' $(ON_LOWEST) $(ARGS)

gpu: .venv/.dev .venv/.newton
	$(WITH_NEWTON) $(BIN)/python -m benchmarks.gpu $(ARGS)

benchmark: .venv/.dev .venv-peers/.done .venv-lerobot/.done .venv-mjlab/.done .venv-unilab/.done
	$(BIN)/python -m benchmarks $(ARGS)

dist: .venv/.dev
	for part in $(PARTS); do $(BIN)/python -m build --outdir dist $$part || exit; done

# Every dependency at the lowest version that a part declares.
.venv-lowest/.done: scripts/lower_bounds.py $(PARTS:%=%/pyproject.toml)
	$(PYTHON) -m venv --clear .venv-lowest
	$(PYTHON) scripts/lower_bounds.py $(PARTS) > .venv-lowest/bounds.txt
	.venv-lowest/bin/pip install --quiet uv
	.venv-lowest/bin/uv pip install --quiet --python .venv-lowest/bin/python \
	  --constraint .venv-lowest/bounds.txt $(PARTS:%=--editable %) \
	  hypothesis pandas polars pytest-xdist
	touch $@

# One peer is the unrelated `unilab-rl` of PyPI, so they cannot share our environment.
.venv-peers/.done:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet '$(TORCH)' unilab-rl==1.4.15 stable-baselines3 psutil \
	  --editable unilab_core --editable plugins_example/classic
	touch $@

# For the benchmark `lerobot`. It needs Python 3.12, and brings another torch.
.venv-lerobot/.done:
	python3.12 -m venv .venv-lerobot
	.venv-lerobot/bin/pip install --quiet 'lerobot[training]==0.7.1'
	touch $@

# For the benchmark `go1_environment`. It brings another MuJoCo and another torch.
.venv-mjlab/.done:
	$(PYTHON) -m venv .venv-mjlab
	.venv-mjlab/bin/pip install --quiet mjlab==1.6.1
	touch $@

# For the benchmark `g1_environment`. Its trainer fails with the latest rsl-rl-lib.
.venv-unilab/.done:
	$(PYTHON) -m venv .venv-unilab
	.venv-unilab/bin/pip install --quiet '$(TORCH)' 'unilab[mujoco,motrix]==1.5.2' rsl-rl-lib==5.0.1
	touch $@

# On Linux the usual torch wheel brings gigabytes of CUDA. With no GPU, take the CPU build: from
# pip's own sources if they have it, and otherwise through uv, which knows where it is published.
.venv/.torch:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "UniLab needs Python 3.11+")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'pip>=25.1'
	if [ "$$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then \
	  $(INSTALL) '$(TORCH)+cpu' 2>/dev/null || { \
	    $(INSTALL) uv && $(BIN)/uv pip install --python $(BIN)/python --torch-backend=cpu '$(TORCH)'; }; \
	fi
	touch $@

.venv/.parts: .venv/.torch constraints.txt $(PARTS:%=%/pyproject.toml)
	$(INSTALL) $(PARTS:%=--editable %)
	touch $@

.venv/.dev: .venv/.parts pyproject.toml
	$(INSTALL) --no-compile --group dev
	touch $@

.venv/.newton: .venv/.parts
	rm -rf .venv/newton
	$(INSTALL) --no-compile --target .venv/newton 'newton[sim]'
	touch $@

# Every target first creates the environment in .conda/. For a GPU, run `make env BUILD=cuda` first.
ENV := .conda
# An environment stays as it was made, for the CPU or a GPU, until BUILD names the other.
MADE := $(if $(wildcard $(ENV)/conda-meta/detectron2-*-cuda*),cuda,cpu)
BUILD := $(MADE)
BIN := $(ENV)/bin
CONDA := $(firstword $(foreach client,micromamba mamba conda,$(shell command -v $(client))))

.PHONY: demo demo-train env lint test

# Describe a photo. IMAGE=photo.jpg picks your own, and MODEL=detailed another model.
MODEL ?= cocg
IMAGE ?= $(SAMPLE)
SAMPLE = $$($(BIN)/python -c "import skimage; print(skimage.data_dir)")/coffee.png
demo: env
	$(BIN)/densecap-d2 predict "$(IMAGE)" --model "$(MODEL)" --output output/demo
	@echo "The drawing is in output/demo/"

# Train COCG from scratch on generated scenes, print its mAP and draw a result.
demo-train: env
	test -f output/scenes/region_descriptions.json || (rm -rf output/scenes && $(BIN)/python tools/make_scenes.py output/scenes)
	$(BIN)/python tools/train_net.py --config-file configs/cocg_scenes.yaml --data output/scenes
	$(BIN)/densecap-d2 predict output/scenes/images/2001.png --model output/cocg_scenes \
		--objects output/scenes/objects.json --output output/demo-train
	@echo "The drawing is in output/demo-train/"

# The tests' small models gain more from a second process than from a second thread.
test: env
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadgroup

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

env: $(ENV)/.installed

# Without the pin, pip would replace conda's Pillow to suit the newest pillow-heif.
$(ENV)/.installed: $(ENV)/.created pyproject.toml
	$(BIN)/python -m pip install --quiet --no-build-isolation --editable ".[demo,test]" \
		"pillow==$$($(BIN)/python -c 'import PIL; print(PIL.__version__)')"
	touch $@

ifeq ($(filter cpu cuda,$(BUILD)),)
$(error BUILD is "$(BUILD)". Use BUILD=cpu or BUILD=cuda)
endif
ifneq ($(BUILD),$(MADE))
.PHONY: $(ENV)/.created
endif
# The solver offers CUDA builds only where it sees a driver, and a cluster's login node has none.
ifeq ($(BUILD)$(shell nvidia-smi -L 2>/dev/null | grep -m1 ^GPU),cuda)
export CONDA_OVERRIDE_CUDA ?= 12.9
endif

ifneq ($(CONDA),)
CREATE = CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$(CONDA)" env create --prefix "$(CURDIR)/$(ENV)" --file build/environment.yml
else
CREATE = python3 -m venv build/rattler && build/rattler/bin/pip install --quiet py-rattler pyyaml \
	&& build/rattler/bin/python tools/create_env.py build/environment.yml $(ENV)
endif
# An environment works only where it was made. So the earlier one waits here, and goes back if the
# new one cannot be solved or downloaded.
EARLIER := build/earlier-env
RESTORE = if test -d $(EARLIER); then rm -rf $(ENV) && mv $(EARLIER) $(ENV) && echo "$(ENV) is as it was."; fi

$(ENV)/.created: environment.yml
	mkdir -p build
	sed 's/ cpu\*/ $(BUILD)*/' environment.yml > build/environment.yml
	if test -f $@; then rm -rf $(EARLIER) && mv $(ENV) $(EARLIER); else rm -rf $(ENV); fi
	trap 'test -f $@ || $(RESTORE)' EXIT; trap 'exit 1' HUP INT TERM; $(CREATE) && touch $@
	rm -rf $(EARLIER)

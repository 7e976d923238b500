PYTHON ?= $(or $(shell command -v python$(file <.python-version)),python3)
# KISS-ICP has no wheel for Python 3.14.
PEER_PYTHON ?= /usr/bin/python3
# Installed first and alone, so that pip takes this build and no other.
TORCH ?= torch
PIP = -m pip install --quiet --disable-pip-version-check
# What Open3D and the compiled wheels link against.
LIBRARIES = libusb-1.0-0 libgl1 libegl1 libx11-6 libudev1 libidn2-0 libgomp1

.PHONY: demo test test-all lint kernels install robot-env benchmark libraries browser

demo: install
	.venv/bin/tunnel-slam demo

test: SELECTION = -m 'not slow'
# Bytecode is made on import, and kept: pip would take a minute over modules that are never used.
test test-all: export PIP_COMPILE = false
test test-all: export PYTHONDONTWRITEBYTECODE =
test test-all:
	@$(MAKE) --no-print-directory --jobs 3 lint kernels .venv-ros/ready
	.venv/bin/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(SELECTION)

lint: .venv/testable
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# Once, rather than in each test process at the same time.
kernels: .venv/testable
	.venv/bin/python -c 'from tunnel_slam import Settings, warm_up; warm_up.warm_up(Settings())'

install: .venv/ready

benchmark: install .venv-peers/ready
	.venv/bin/python benchmarks/speed.py

robot-env: PYTHON = /usr/bin/python3 # the one that ROS was built for
robot-env: libraries
	$(PYTHON) -m venv --system-site-packages .venv-robot
	.venv-robot/bin/python $(PIP) '$(TORCH)'
	.venv-robot/bin/python $(PIP) . 'transforms3d>=0.4.2'
	@echo "Before ros2 launch: source $(CURDIR)/.venv-robot/bin/activate"

libraries:
	@scripts/system_packages.sh $(LIBRARIES)
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/system_packages.sh python3-venv

browser: libraries
	@command -v chromium >/dev/null || scripts/system_packages.sh chromium

.venv/ready: setup.py | libraries
	$(PYTHON) -m venv .venv
	.venv/bin/python $(PIP) '$(TORCH)'
	.venv/bin/python $(PIP) --editable .
	.venv/bin/python -m compileall -q tunnel_slam
	touch $@

.venv/testable: .venv/ready
	.venv/bin/python $(PIP) --editable '.[test]'
	touch $@

# After the browser, since apt-get takes one job at a time.
.venv-ros/ready: test/ros/make_environment.sh | .venv/ready browser
	test/ros/make_environment.sh .venv .venv-ros
	touch $@

.venv-peers/ready: PYTHON = $(PEER_PYTHON)
.venv-peers/ready: | libraries
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python $(PIP) kiss-icp==1.3.0 rko-lio==0.4.0 rosbags
	touch $@

VENV := .venv
PYTHON := $(VENV)/bin/python
# Debian packages that the tests drive.
PACKAGES := $(shell sed '/^\#/d' tests/packages.txt)
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
TARGET := $(or $(CARGO_TARGET_DIR),target)
DEBUG := $(TARGET)/debug/pith
RELEASE := $(TARGET)/release/pith
DIST := $(TARGET)/dist/pith
EXAMPLE := --manifest-path examples/plugin/Cargo.toml
# Always the whole workspace, so that the dependencies keep their features and are checked once.
CLIPPY := cargo clippy --workspace --all-targets --features pith-tests/bench --locked

.PHONY: run build dist debug test example lint tools surface recipes crash failover fuzz limits
.PHONY: soak bench compare size weak-link deb wheel

# The demo needs no speed, and `make test` reuses this build.
run: debug
	$(DEBUG) demo

build:
	cargo build --release --locked

# With link-time optimisation, for packages and measurements.
dist:
	cargo build --profile dist --locked

debug:
	cargo build --locked

# SUITES names some suites to run. TEST_JOBS and TEST_THREADS say how much runs at once.
test: tools
	$(PYTHON) -B tests/run.py $(SUITES)
	$(if $(SUITES),,cargo test --workspace --locked --doc --quiet)

# The example is outside the workspace. With our versions and profile, it reuses what is built.
example:
	cp Cargo.lock examples/plugin/
	CARGO_PROFILE_DEV_DEBUG=false cargo test $(EXAMPLE) --target-dir $(TARGET)

lint: tools
	cargo fmt --all --check
	cargo fmt --check --manifest-path tests/fuzz/Cargo.toml
	cargo fmt --check $(EXAMPLE)
	$(CLIPPY) -- -D warnings
	$(CLIPPY) --no-default-features -- -D warnings
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy --strict adapters/device-py/src tests/run.py

tools:
	@if ! command -v dpkg-query >/dev/null; then \
	    echo "This is not Debian: the tests need what tests/packages.txt lists."; \
	elif [ "$$(dpkg-query -W -f '$${db:Status-Status}\n' $(PACKAGES) 2>&1 | sort -u)" != installed ]; then \
	    $(SUDO) apt-get update -qq && \
	    $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(PACKAGES); \
	fi
	@! command -v dpkg-query >/dev/null || tests/newer-nats.sh
	@test -x $(PYTHON) || python3 -m venv $(VENV)
	@$(PYTHON) -m pip install -q -r tests/requirements.txt

surface: debug
	PITH_BIN=$(DEBUG) python3 -B tests/public/renew.py

recipes: tools debug
	npm install --silent --prefix target/recipes mqtt@5 node-red@4
	PITH_BIN=$(DEBUG) $(PYTHON) -m pytest -q -rs tests/public/recipes.py

crash: tools build
	CRASH_ROUNDS=200 PITH_BIN=$(RELEASE) cargo test --locked -p pith-tests --test trust crash

fuzz: tools debug
	PITH_BIN=$(DEBUG) $(PYTHON) -B tests/fuzz/run.py $(TARGETS)

# TRIALS names some of the trials under load, by part of their names, to run nothing else.
TRUST := PITH_BIN=$(RELEASE) cargo test --locked -p pith-tests --test trust --
limits: tools build
	$(if $(TRIALS),,$(TRUST) limits --include-ignored)
	LIMITS_FULL=1 $(TRUST) $(or $(TRIALS),load::) --skip reload:: --include-ignored --test-threads 1 --nocapture

soak: tools build
	PITH_BIN=$(RELEASE) PYTHONPATH=adapters/device-py/src $(PYTHON) -B tests/soak/run.py

failover: tools build
	FAILOVER_ROUNDS=3 PITH_BIN=$(RELEASE) cargo test --locked -p pith-tests --test cluster failover -- \
	    --include-ignored --test-threads 1 --nocapture

BENCH := PITH_BIN=$(or $(PITH_BIN),$(DIST)) cargo run --profile dist --locked -p pith-tests \
    --features bench --example bench --

bench: tools $(if $(PITH_BIN),,dist)
	cargo install -q rumqttd --version 0.20.0 --no-default-features --root target/peers
	$(BENCH) $(ROWS)

# PITH_BASELINE names the build to compare with.
compare: tools $(if $(PITH_BIN),,dist)
	@test -x "$(PITH_BASELINE)" || { echo "Set PITH_BASELINE to another build of pith."; exit 1; }
	$(BENCH) $(or $(ROWS),compact qos0 qos1 synced fanout udp)

size: tools build
	PITH_BIN=$(RELEASE) adapters/device-c/size.sh

weak-link: tools build
	$(SUDO) env PITH_BIN=$(RELEASE) $(PYTHON) -B tests/weak-link/measure.py $(CASES)

# PITH_BIN names a binary to package in place of the `dist` build.
deb: $(if $(PITH_BIN),,dist)
	deploy/debian/build.sh $(or $(PITH_BIN),$(DIST)) target/dist

# From a copy, since setuptools leaves files beside the sources.
wheel:
	rm -rf target/wheel && mkdir -p target && cp -r adapters/device-py target/wheel
	python3 -m pip wheel --no-deps --wheel-dir target/dist ./target/wheel

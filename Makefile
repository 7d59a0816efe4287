# Static binaries, as the images need them. The benchmark and the simulator share this build.
HOST := $(shell rustc --print host-tuple)
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
RELEASE := $(TARGET_DIR)/$(HOST)/release
VENV := .cache/venv/bin
# How many files of client tests run side by side. They mostly wait.
WORKERS ?= 3
SHELL_SCRIPTS := .ci/run .ci/clippy tests/clients/fetch-clients tests/e2e/run tests/e2e/kube-sandbox tests/fuzz/run
export TAFFRAIL_BROKER ?= $(TARGET_DIR)/debug/taffrail-broker

.PHONY: test clients lint lint-rest e2e release bench bench-failover bench-metadata bench-operator bench-roll bench-scrape drills generate test-java sim soak mutants fuzz

## Every test that needs no Kubernetes. Needs no root.
test: clients
	cargo build --locked --workspace --all-targets
	cargo test --locked --workspace
	$(VENV)/python -m pytest -q --numprocesses $(WORKERS)

clients:
	tests/clients/fetch-clients

lint: lint-rest
	cargo clippy --locked --workspace --all-targets -- -D warnings

## Needs shellcheck, helm and cargo-deny on PATH.
lint-rest: clients
	cargo fmt --all --check
	cargo deny --locked check licenses sources
	$(VENV)/ruff check tests bench examples
	$(VENV)/ruff format --check tests bench examples
	$(VENV)/mypy
	$(VENV)/python tests/sim/mutants.py --check
	shellcheck $(SHELL_SCRIPTS)
	helm lint --strict charts/taffrail

## On KUBECONFIG, or else on a sandbox, which needs root. See tests/e2e/run.
e2e: clients
	tests/e2e/run $(ARGS)

## The scenario through the Java client: make test-java JAR=path/to/kafka-clients.jar
test-java: clients
	$(if $(JAR),,$(error give the client's path as JAR=...))
	cargo build --locked --workspace
	$(VENV)/python -m pytest -q -m java $(foreach jar,$(JAR),--kafka-jar=$(jar))

## The CRDs and docs/reference.md, from the operator's types and the chart's values.
generate:
	cargo run -q --locked -p taffrail-operator -- crds crds charts/taffrail/definitions
	REGENERATE=1 cargo test -q --locked -p taffrail-operator --test it reference

## PROGRAMS names the binaries to build, in place of all.
release:
	RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --locked --workspace --target $(HOST) $(PROGRAMS:%=--bin %)

bench: release clients
	$(RELEASE)/taffrail-bench --python $(VENV)/python $(ARGS)

sim: release
	$(RELEASE)/taffrail-sim --count 300

soak: release
	$(RELEASE)/taffrail-sim --count 100000 --max-failures 20

mutants:
	python3 tests/sim/mutants.py

## ARGS: the seconds for each target, and then the targets. Needs a C++ compiler.
fuzz:
	tests/fuzz/run $(ARGS)

bench-failover: release clients
	TAFFRAIL_BROKER=$(RELEASE)/taffrail-broker $(VENV)/python bench/failover.py $(ARGS)

bench-scrape: release clients
	TAFFRAIL_BROKER=$(RELEASE)/taffrail-broker $(VENV)/python bench/scrape.py $(ARGS)

## On the sandbox, which needs root.
bench-operator: clients
	E2E_WORKERS=0 tests/e2e/run -q -s -m bench tests/e2e/test_footprint.py

bench-metadata: clients
	E2E_WORKERS=0 tests/e2e/run -q -s -m bench tests/e2e/test_metadata_scale.py

bench-roll: clients
	E2E_WORKERS=0 tests/e2e/run -q -s -m bench tests/e2e/test_roll_speed.py

## The Kubernetes exercises that are too long for every change.
drills: clients
	tests/e2e/run -m drill

# Static binaries, as the images need them. The benchmark and the simulator share this build.
HOST := $(shell rustc --print host-tuple)
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
RELEASE := $(TARGET_DIR)/$(HOST)/release
VENV := .cache/venv/bin
SHELL_SCRIPTS := .ci/run tests/clients/fetch-clients tests/e2e/run tests/e2e/kube-sandbox
export TAFFRAIL_BROKER ?= $(TARGET_DIR)/debug/taffrail-broker

.PHONY: test clients lint e2e release bench test-java

## Every test that needs no Kubernetes. Needs no root.
test: clients
	cargo test --locked --workspace
	$(VENV)/python -m pytest -q

clients:
	tests/clients/fetch-clients

## Needs shellcheck and helm on PATH.
lint: clients
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	$(VENV)/ruff check tests
	$(VENV)/ruff format --check tests
	$(VENV)/mypy
	shellcheck $(SHELL_SCRIPTS)
	helm lint --strict charts/taffrail

## On KUBECONFIG, or else on a sandbox, which needs root. See tests/e2e/run.
e2e: clients
	tests/e2e/run $(ARGS)

## The scenario through the Java client: make test-java JAR=path/to/kafka-clients.jar
test-java: clients
	$(if $(JAR),,$(error give the client's path as JAR=...))
	cargo build --locked --workspace
	$(VENV)/python -m pytest -q -m java --kafka-jar '$(JAR)'

release:
	RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --locked --workspace --target $(HOST)

bench: release
	$(RELEASE)/taffrail-bench $(ARGS)

# Each target installs or names what it needs. docs/internals/testing.md describes the suites.

EXTERNAL := --workspace --features gantry/external-tests
# A benchmark's own code only starts programs and waits, so it is not worth a second optimised build.
BENCH := GANTRY_BINARY=$(CURDIR)/target/release/gantry cargo bench --profile dev $(EXTERNAL) --bench

.PHONY: test test-all lint release image dist test-release test-clients test-browser test-compat-apache test-storage test-kubernetes test-upgrade bench bench-failover bench-timers bench-quotas bench-scaling bench-archive

test:
	cargo test --workspace

# One after another, since each suite needs the whole machine.
test-all:
	GANTRY_ARCHIVE_SEEDS=8 $(MAKE) -j1 lint test test-browser test-storage
	GANTRY_TEST_LENGTHY=1 $(MAKE) -j1 test-clients test-kubernetes
	$(MAKE) -j1 test-upgrade test-release

lint:
	scripts/lint

release:
	cargo build --release

image: release
	scripts/build-image

dist:
	scripts/release $(ARGS)

test-release: dist
	tests/release/run

test-clients:
	tests/clients/build
	cargo test $(EXTERNAL) --test clients --test compat --test tools -- $(if $(GANTRY_TEST_LENGTHY),--include-ignored) $(ARGS)

test-browser:
	tests/clients/build java-5.5
	cargo test $(EXTERNAL) --test browser -- $(ARGS)

test-compat-apache:
	tests/clients/build
	COMPAT_BROKER=apache cargo test $(EXTERNAL) --test compat features::

test-storage:
	tests/clients/build
	cargo test $(EXTERNAL) --test migration --test volumes -- $(if $(GANTRY_TEST_LENGTHY),--include-ignored) $(ARGS)

ifeq ($(OPTIMISED),no)
test-kubernetes:
	cargo test $(EXTERNAL) --test kubernetes --no-run
	strip -o target/gantry-unoptimised target/debug/gantry
	scripts/build-image target/gantry-unoptimised
	tests/kubernetes/run $(ARGS)
else
test-kubernetes: image
	tests/kubernetes/run $(ARGS)
endif

test-upgrade:
	tests/upgrade/run $(ARGS)

bench: release
	tests/clients/build java-5.5 broker-5.5 grpc-java proxy-5.5
	$(BENCH) speed -- $(ARGS)

bench-failover: release
	tests/clients/build java-5.5 java-4.9 go grpc-java
	$(BENCH) failover -- $(ARGS)

bench-timers: release
	$(BENCH) timers -- $(ARGS)

bench-quotas: release
	$(BENCH) quotas -- $(ARGS)

bench-archive: release
	tests/clients/build minio
	$(BENCH) archive -- $(ARGS)

bench-scaling: release
	$(BENCH) scaling -- $(ARGS)

# Each target installs and starts the servers it needs, and removes them after.
# See docs/testing.md.

SERVICES := scripts/services
LINT_VERSION := v2.16.0
LINT := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/postern/golangci-lint-$(LINT_VERSION)/golangci-lint

# "work" is every package of every module; ./... stops at a nested one.
PACKAGES ?= work
# Tests mostly wait for servers, so more of them run at once than there are cores.
# Vetting is left to lint.
TESTFLAGS ?= -race -vet=off -p 3 -parallel 4 -timeout 15m

.PHONY: test test-oldest lint demo example bench chaos

test test-oldest: export POSTERN_TEST_JAVA_OPTIONS ?= -XX:TieredStopAtLevel=1 -XX:+UseSerialGC
# No test loses the kernel's cache, and each dropped database forces a checkpoint.
test test-oldest: export POSTERN_TEST_FSYNC ?= off
test:
	$(SERVICES) run -- go test -count=1 $(TESTFLAGS) $(PACKAGES)

# The workspace tests on current dependencies, and this on the oldest that users may have.
LIBRARIES ?= . cache core/gormtx ops/telemetry $(dir $(wildcard transports/*/go.mod))
test-oldest:
	$(SERVICES) run -- sh -ec 'for module in $(LIBRARIES); do scripts/alone $$module go test -count=1 $(TESTFLAGS) ./...; done'

# Nothing that lint compiles is run, so nothing is optimised. test/adoption compiles alike, and reuses it.
CHECK_ENV := CGO_ENABLED=0 GOFLAGS="-trimpath -buildvcs=false '-gcflags=all=-N -l -dwarf=false'"
lint: $(LINT)
	$(CHECK_ENV) go vet work
	$(CHECK_ENV) $(LINT) run $$(go list -m -f '{{.Dir}}/...')

$(LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

# Only Linux has the script, which installs PostgreSQL. Elsewhere the demo uses the initdb on the PATH.
demo:
	$(if $(filter Linux,$(shell uname)),$(SERVICES) run postgres --) go run ./examples/demo

example:
	$(SERVICES) run -- go run ./examples/quote-to-order/check

# Only the servers that the scenarios need run, since idle ones would take their share.
bench:
	cd bench && servers=$$(go run . -scenario "$(SCENARIO)" $(BENCHFLAGS) -servers) && \
		../$(SERVICES) run $$servers -- go run . -scenario "$(SCENARIO)" $(BENCHFLAGS)

# It starts servers of its own, to break them. See docs/chaos.md.
chaos: export POSTERN_TEST_JAVA_OPTIONS ?= -XX:TieredStopAtLevel=1 -XX:+UseSerialGC
chaos:
	go run ./test/chaos $(CHAOS)

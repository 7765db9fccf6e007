LINT_VERSION := v2.15.0
LINT := $(CURDIR)/bin/golangci-lint-$(LINT_VERSION)/golangci-lint
TESTFLAGS := -race -count=1 -p 3 -parallel 4 -vet=off

# go.work lists the modules. One go command takes them all, so they share one compilation and one queue of tests.
MODULES = $(shell go work edit -json | sed -n 's/.*"DiskPath": "\(.*\)".*/\1/p')
PACKAGES = $(addsuffix /...,$(MODULES))

.PHONY: build test lint tools tidy pins bench chaos load fuzz dist

build:
	CGO_ENABLED=0 go build -o bin/idem ./cmd/idem

# The tests that mostly wait for servers come first, and the rest compiles meanwhile. The benchmark has no tests.
test: tools lint
	go test $(TESTFLAGS) ./test/stores ./idemmq/idemamqp ./test/chaos $(filter-out ./bench/...,$(PACKAGES))

# The settings of a release and of the programs that tests build, so that all share one compilation.
lint: export CGO_ENABLED = 0
lint: export GOFLAGS += -trimpath
lint: $(LINT)
	for module in $(MODULES); do go -C $$module mod tidy -diff || exit; done
	go vet work
	GOOS=windows go vet -gcflags='all=-N -l -dwarf=false' work
	$(LINT) run $(PACKAGES)

# Listing the modules completes go.work.sum, so that no later command changes it.
tidy:
	for module in $(MODULES); do go -C $$module mod tidy || exit; done
	go list -m -e all >/dev/null

# Outside the checkout, a module such as idemgin is built with the commit of the root module that it requires.
# Run this on a commit of main, and commit the result, whenever such a module needs something new from the root.
pins:
	@.ci/pins

tools:
	@sh .ci/install-tools

$(LINT):
	GOBIN=$(dir $@) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

chaos:
	go test -count=1 -timeout 1h -v ./test/chaos -chaos.size=1

load:
	go test -count=1 -timeout 1h -v ./test/load -args -full

# FUZZTIME=1m gives each target that long.
fuzz:
	@.ci/fuzz

dist:
	@deploy/dist

# ONLY=memory runs the rows whose name starts with "memory".
bench:
	@cd bench && go build -o ../bin/bench . && ../bin/bench -only '$(ONLY)'

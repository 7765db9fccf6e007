LINT_VERSION := v2.15.0
LINT := $(CURDIR)/bin/golangci-lint-$(LINT_VERSION)/golangci-lint
OUTSIDE := test
TESTFLAGS := -race -count=1 -parallel 4 -vet=off

.PHONY: build test lint tools bench chaos load fuzz dist

build:
	CGO_ENABLED=0 go build -o bin/idem ./cmd/idem

# The stores come first: they mostly wait for servers, and the rest compiles meanwhile.
test: tools lint
	go test $(TESTFLAGS) ./test/stores ./...
	cd $(OUTSIDE) && go test $(TESTFLAGS) ./...

# The settings of a release and of the programs that tests build, so that all share one compilation.
lint: export CGO_ENABLED = 0
lint: export GOFLAGS += -trimpath
lint: $(LINT)
	for module in . bench $(OUTSIDE); do (cd $$module && go mod tidy -diff && go vet ./... && $(LINT) run) || exit; done
	GOOS=windows go build -gcflags='all=-N -l -dwarf=false' ./cmd/idem/internal/job ./cmd/idem/internal/upstream # which have files for it

tools:
	@sh .ci/install-tools

$(LINT):
	GOBIN=$(dir $@) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

chaos:
	cd $(OUTSIDE) && go test -count=1 -timeout 1h -v ./chaos -chaos.size=1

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

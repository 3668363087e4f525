export GOFLAGS := -trimpath $(filter-out -trimpath,$(GOFLAGS))
# go-nvml binds calls that NVIDIA's header marks as deprecated.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

PREFIX ?= /usr/local
# Only bash expands the tilde of PREFIX=~/.local.
BINDIR := $(DESTDIR)$(if $(filter ~ ~/%,$(firstword $(PREFIX))),$(HOME)$(patsubst ~%,%,$(PREFIX)),$(PREFIX))/bin
ARCH := $(shell go env GOARCH)

# Where `make tools` puts the programs that tests, linters and releases use.
export GPUVALIDATE_TOOLS ?= $(HOME)/.cache/gpuvalidate-tools
export PATH := $(GPUVALIDATE_TOOLS)/bin:$(PATH)

.PHONY: build agent install demo tools test race fuzz kernels gpu-test docs lint release-agents screenshot manual snapshot test-release release clean

build: agent
	CGO_ENABLED=0 go build -ldflags '-s -w' -o bin/gpuvalidate ./cmd/gpuvalidate

agent:
	CGO_ENABLED=1 go build -ldflags '-s -w' -o build/gpuvalidate-agent ./cmd/gpuvalidate-agent
	go run ./agentbin/internal/pack build/gpuvalidate-agent agentbin/agents/linux-$(ARCH).zst

install: build
	install -d "$(BINDIR)"
	install -m 755 bin/gpuvalidate "$(BINDIR)/gpuvalidate"

demo: build
	go run ./internal/testbed/demo bin/gpuvalidate

tools:
	bash .ci/tools

# Tests build the programs that they run, which the test cache cannot see.
test:
	go test -count=1 -timeout 60m ./...

# The end-to-end tests drive a separate binary, which the detector would not see.
# The disguised reports start no goroutine, and would take ten minutes under it.
race:
	go test -race -count=1 -timeout 60m -skip 'DisguisedLogs/(reports|planted)' $$(go list ./... | grep -v /testbed/e2e)

FUZZTIME ?= 20s
fuzz:
	go test -list '^Fuzz' ./... | awk '/^Fuzz/ { f[n++] = $$1 } /^ok/ { while (n) print $$2, f[--n] }' | \
		while read -r pkg name; do go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) $$pkg || exit; done

# Needs NVRTC and ptxas 12.9 on PATH, and no GPU.
kernels:
	cd internal/agent/kernels && go run ./compile

# Copy the folder to a GPU host, which needs no Go, and start ./run there.
gpu-test: build
	mkdir -p build/gpu-test
	CGO_ENABLED=1 go test -c -ldflags '-s -w' -o build/gpu-test/probe.test ./internal/agent/probe
	cp bin/gpuvalidate internal/agent/probe/testdata/run build/gpu-test/

docs:
	go test ./checks -run TestTheReferencePageIsCurrent -update

# Shared caches would hand the linter the file paths of another clone.
lint:
	go build ./...
	go vet ./...
	GOFLAGS="$(filter-out -trimpath,$(GOFLAGS))" GOLANGCI_LINT_CACHE="$(CURDIR)/build/lint" golangci-lint run

# These compilers link against glibc 2.17, and add an RPATH to their own folder.
CC_amd64 ?= x86_64-conda-linux-gnu-gcc
CC_arm64 ?= aarch64-conda-linux-gnu-gcc

release-agents: release-agent-amd64 release-agent-arm64

release-agent-%:
	CGO_ENABLED=1 GOOS=linux GOARCH=$* CC=$(CC_$*) go build -ldflags '-s -w' -o build/gpuvalidate-agent-linux-$* ./cmd/gpuvalidate-agent
	patchelf --remove-rpath build/gpuvalidate-agent-linux-$*
	go run ./agentbin/internal/pack -portable build/gpuvalidate-agent-linux-$* agentbin/agents/linux-$*.zst

screenshot:
	GPUVALIDATE_SCREENSHOT="$(CURDIR)/docs/images/report.png" go test -count=1 -run GatePage ./internal/testbed/e2e

manual:
	mkdir -p build/completions
	CGO_ENABLED=0 go build -ldflags '-s -w' -o build/gpuvalidate ./cmd/gpuvalidate
	build/gpuvalidate man build/man
	gzip -9nf build/man/*.1
	for shell in bash zsh fish powershell; do build/gpuvalidate completion $$shell >build/completions/gpuvalidate.$$shell || exit; done

snapshot:
	goreleaser release --snapshot --clean

test-release: snapshot
	GPUVALIDATE_DIST=$(CURDIR)/dist go test -count=1 -timeout 30m -v ./internal/testbed/release

release:
	goreleaser release --clean

clean:
	rm -rf bin build dist agentbin/agents/*.zst

PKGS ?= ./...

MODULES := . bench tools
# SQLite is C that was translated to Go, and keeps its memory where the race detector
# does not look. Instrumenting it finds nothing, and makes it many times slower. Its driver is still watched.
export GOFLAGS += -gcflags=modernc.org/libc/...=-race=false -gcflags=modernc.org/sqlite/lib=-race=false
# With -race, golangci-lint and vet reuse the packages that the tests compiled.
GOLANGCI_LINT := GOFLAGS="$(GOFLAGS) -race" $(CURDIR)/bin/golangci-lint run --allow-serial-runners --config $(CURDIR)/.golangci.yml
GENERATORS := bin/buf bin/protoc-gen-go bin/protoc-gen-go-grpc

.PHONY: prebuild test lint lint-format lint-vet lint-modules lint-stubs lint-snippets lint-go generate snippets

test:
	scripts/with-servers go test -race $(PKGS)

lint: lint-format lint-snippets lint-modules lint-vet lint-stubs bin/golangci-lint
	for module in $(MODULES); do (cd $$module && $(GOLANGCI_LINT) ./...) || exit; done

lint-format:
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "run: gofmt -w" $$unformatted; exit 1; }

lint-vet:
	for module in $(MODULES); do go -C $$module vet -race ./... || exit; done

lint-modules:
	for module in $(MODULES); do go -C $$module mod tidy -diff || exit; done

lint-stubs: $(GENERATORS)
	scripts/generate -check

lint-snippets: bin/snippets
	go -C tools test ./snippets
	bin/snippets -check

snippets: bin/snippets
	bin/snippets $(PAGES)

bin/snippets: $(wildcard tools/snippets/*.go)
	go -C tools build -o ../$@ ./snippets

lint-go: bin/golangci-lint
	$(GOLANGCI_LINT) $(PKGS)

prebuild: bin/golangci-lint bin/apidiff bin/snippets $(GENERATORS)
	go -C bench build -race ./...

generate: $(GENERATORS)
	scripts/generate

# Tools are built on demand, at the versions in tools/go.mod. Only the linter
# runs for long enough to repay the time that optimising it takes.
TOOL_GCFLAGS := -N -l
bin/golangci-lint: TOOL_GCFLAGS :=

bin/apidiff: TOOL := golang.org/x/exp/cmd/apidiff
bin/buf: TOOL := github.com/bufbuild/buf/cmd/buf
bin/golangci-lint: TOOL := github.com/golangci/golangci-lint/v2/cmd/golangci-lint
bin/protoc-gen-go: TOOL := google.golang.org/protobuf/cmd/protoc-gen-go
bin/protoc-gen-go-grpc: TOOL := google.golang.org/grpc/cmd/protoc-gen-go-grpc

bin/apidiff bin/golangci-lint $(GENERATORS): tools/go.mod tools/go.sum
	CGO_ENABLED=0 go -C tools build -gcflags='all=$(strip $(TOOL_GCFLAGS) -dwarf=false)' -ldflags='-s -w' -o ../$@ $(TOOL)
	@touch $@

-include make/*.mk

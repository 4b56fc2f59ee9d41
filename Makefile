# Go and make are enough. All else is fetched or built into .cache, which is safe to delete.

.DEFAULT_GOAL := help
.DELETE_ON_ERROR:

# With one setting for all, the upstream programs, the tests and the release share Go's build cache.
export CGO_ENABLED := 0
export GOFLAGS := $(GOFLAGS) -trimpath
export PATH := $(CURDIR)/.cache/bin:$(CURDIR)/.cache/conda/bin:$(PATH)
# Without a shell of its own, the make of macOS looks programs up on the PATH that it was started with.
SHELL := /usr/bin/env sh

# A package of scenarios runs a dozen processes, and its tests mostly wait for them.
PACKAGES_AT_ONCE ?= 2
TESTS_AT_ONCE ?= 4

# $(call stamp,MODULE) is a prerequisite that changes with the content of hack/tools/MODULE. File
# times would rebuild every program after each checkout.
stamp = .cache/stamps/$(1).$(firstword $(shell find hack/tools/$(1) -type f | sort | xargs cat | cksum))

include $(wildcard hack/*.mk)

.PHONY: help build demo sandbox tools sandbox-tools test-unit test-race test-all lint test

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' Makefile hack/*.mk

build: ## Build bin/latchkey
	go build -o bin/latchkey .

demo: sandbox-tools ## Watch a bad password reach no machine, on real Cluster API
	@echo "Building the demo" && go build -o bin/demo ./test/demo
	@exec bin/demo

sandbox: sandbox-tools ## Keep a management cluster up, for docs/tutorial.md
	@hack/programs.sh kubectl kube-controller-manager
	@echo "Building the sandbox" && go build -o bin/demo ./test/demo
	@exec bin/demo -stay

test: tools lint verify test-all ## Lint, and run every test

# Most of its time is linking, so it leaves out the packages of scenarios, whose tests would nearly all be skipped.
test-unit: ## Run the quick tests, which need only Go
	GOGC=300 go test -short -vet=off $$(go list ./... | grep -v /test/) ./test/manual ./test/released

# The upgrade test builds the first release, which a shallow clone lacks.
HISTORY = $(shell git cat-file -e 810fdb4 2>/dev/null && echo history)

# "make lint" runs go vet.
test-all: tools
	@[ -n "$(HISTORY)" ] || echo "Leaving out the upgrade from the first release: this checkout lacks its history."
	@mkdir -p bin
	gotestsum --format-hide-empty-pkg --jsonfile bin/tests.json -- -tags=$(HISTORY) -vet=off -count=1 -timeout=45m -p=$(PACKAGES_AT_ONCE) -parallel=$(TESTS_AT_ONCE) ./...
	@if [ -n "$$CI" ] && grep '"Action":"skip".*"Test":' bin/tests.json; then echo "CI allows no skipped test."; exit 1; fi

# One scenario for each controller.
RACE_SCENARIOS := TestOnePullSecretReaches|TestAWrongPassword|TestTheRegistryCheck|TestTheSkipAnnotation|TestCloudConfigIsDeliveredRepaired|TestEachCalico

# This is not part of "make test", because it compiles every package again.
# The model test is slow under the detector, and shares nothing between goroutines.
test-race: tools ## Run the unit tests, and each controller in the sandbox, under the race detector
	@if [ -z "$$CI" ] && ! command -v "$$(go env CC)" >/dev/null; then echo "Skipping the race detector: it needs a C compiler."; exit; fi; \
	echo "Running the unit tests under the race detector"; \
	CGO_ENABLED=1 go test -short -race -skip=TestNoHistory -timeout=20m -p=$(PACKAGES_AT_ONCE) ./... && \
	LATCHKEY_RACE=1 go test -count=1 -timeout=20m -parallel=$(TESTS_AT_ONCE) -run '^($(RACE_SCENARIOS))' ./test/e2e

# The Linux installer is left to its own test, which gives shellcheck the parts as one script.
lint: ## Run go vet, golangci-lint and shellcheck
	@hack/programs.sh golangci-lint shellcheck
	go vet -tags=history ./...
	GOOS=windows golangci-lint run ./test/realnode/standin
	golangci-lint run ./...
	cd hack/tools/capo && golangci-lint run ./...
	cd hack/tools/acr && golangci-lint run ./...
	cd hack/tools/manifests && golangci-lint run ./...
	@if [ -z "$$CI" ] && ! command -v shellcheck >/dev/null; then echo "Skipping shellcheck: it is not installed."; exit; fi; \
	echo shellcheck; find .ci hack internal test -type f \( -name '*.sh' -o -name run \) -not -path 'internal/node/linux/*' -exec shellcheck {} +

CAPI_MANAGERS := $(addprefix .cache/bin/capi-,core kubeadm-bootstrap kubeadm-control-plane)

sandbox-tools: $(CAPI_MANAGERS)
	@hack/programs.sh etcd kube-apiserver

tools: sandbox-tools node-tools $(addprefix .cache/bin/,capo-webhooks check-manifests clusterctl controller-gen gotestsum) ## Fetch or build every program that the tests run
	@hack/programs.sh kube-controller-manager kubectl kubelet kubeadm runc pwsh shellcheck actionlint tilt kustomize helm golangci-lint

.cache/bin/capi-core: PROGRAM = capi sigs.k8s.io/cluster-api/core
.cache/bin/capi-kubeadm-bootstrap: PROGRAM = capi sigs.k8s.io/cluster-api/bootstrap/kubeadm
.cache/bin/capi-kubeadm-control-plane: PROGRAM = capi sigs.k8s.io/cluster-api/controlplane/kubeadm
.cache/bin/clusterctl: PROGRAM = capi sigs.k8s.io/cluster-api/cmd/clusterctl
.cache/bin/capo-webhooks: PROGRAM = capo .
.cache/bin/check-manifests: PROGRAM = manifests .
.cache/bin/controller-gen: PROGRAM = dev sigs.k8s.io/controller-tools/cmd/controller-gen
.cache/bin/gotestsum: PROGRAM = dev gotest.tools/gotestsum

define build-program
@echo "Building $(@F) (up to a few minutes the first time)"
@go build -C hack/tools/$(word 1,$(PROGRAM)) -ldflags '-s -w' -o '$(CURDIR)/$@.part' $(word 2,$(PROGRAM))
@mv $@.part $@
endef

$(CAPI_MANAGERS) .cache/bin/clusterctl: $(call stamp,capi)
	$(build-program)

.cache/bin/capo-webhooks: $(call stamp,capo)
	$(build-program)

.cache/bin/check-manifests: $(call stamp,manifests)
	$(build-program)

.cache/bin/controller-gen .cache/bin/gotestsum: $(call stamp,dev)
	$(build-program)

$(CONTROLLER_GEN): | .cache/bin/controller-gen

.cache/stamps/%:
	@mkdir -p $(@D) .cache/bin && rm -f $(basename $@).* && touch $@

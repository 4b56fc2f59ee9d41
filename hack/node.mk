# The upstream programs that run on a test node (see test/realnode). Each has a module of its
# own under hack/tools, because their dependencies disagree with each other and with ours.

NODE_BIN := .cache/bin

# The test node uses the overlayfs snapshotter and exports no traces.
CONTAINERD_TAGS := no_aufs,no_btrfs,no_devmapper,no_zfs,no_tracing

NODE_TOOLS := $(NODE_BIN)/containerd-1/containerd $(NODE_BIN)/containerd-2/containerd $(NODE_BIN)/acr-credential-provider $(NODE_BIN)/azure-parseconfig

# What only the test nodes and the test Keystone use. Building their disks takes root.
NODE_DISKS := .cache/disks/linux .cache/disks/windows .cache/disks/keystone $(addprefix $(NODE_BIN)/windows/,containerd-1.exe containerd-2.exe standin.exe)

NODE_PACKAGES := ./test/realnode ./test/installers ./test/e2e/node

.PHONY: node-tools test-nodes $(NODE_BIN)/windows/standin.exe
test-nodes: tools ## Run only the scenarios on real nodes, Linux and Windows (as root, on Debian)
	gotestsum --format=testname -- -count=1 -timeout=30m -p=1 -parallel=$(TESTS_AT_ONCE) $(NODE_PACKAGES)

ifneq ($(shell uname -s),Linux)
node-tools:
	@echo "Skipping the test nodes and containerd: they need Linux."
else ifneq ($(shell id -u),0)
node-tools: $(NODE_TOOLS)
	@echo "Skipping the test nodes and Keystone: they need root, for their namespaces and cgroups."
else ifeq ($(shell command -v mmdebstrap >/dev/null && command -v micromamba),)
node-tools: $(NODE_TOOLS)
	@echo "Skipping the test nodes and Keystone: their disks are built with Debian's mmdebstrap and with micromamba. Install both."
else
node-tools: $(NODE_TOOLS) $(NODE_DISKS) ## Build containerd 1.7 and 2.x, the ACR credential provider and the test nodes' disks
endif

.cache/disks/linux .cache/disks/windows: $(call stamp,disks)
	@echo "Building the disk of the $(@F) test node (a minute or two)"
	@hack/tools/disks/build.sh $(@F) '$(CURDIR)/$@'
	@touch $@

.cache/disks/keystone: $(call stamp,keystone)
	@echo "Building the disk of the test Keystone (a minute or two)"
	@hack/tools/keystone/build.sh '$(CURDIR)/$@'
	@touch $@

$(NODE_BIN)/windows/standin.exe:
	@GOOS=windows go build -buildvcs=false -o $@ ./test/realnode/standin

$(NODE_BIN)/windows/containerd-1.exe: MODULE = github.com/containerd/containerd
$(NODE_BIN)/windows/containerd-2.exe: MODULE = github.com/containerd/containerd/v2
$(NODE_BIN)/windows/containerd-%.exe: $(NODE_BIN)/containerd-%/containerd
	@echo "Building containerd-$* for Windows (a few minutes the first time)"
	@GOOS=windows go build -C hack/tools/containerd-$* -tags $(CONTAINERD_TAGS) -ldflags '-s -w' -o '$(CURDIR)/$@.part' $(MODULE)/cmd/containerd
	@mv $@.part $@

$(NODE_BIN)/containerd-1/containerd: $(call stamp,containerd-1)
$(NODE_BIN)/containerd-2/containerd: $(call stamp,containerd-2)

# The folder appears only when it is whole, so an interrupted build is not taken for a finished one.
$(NODE_BIN)/containerd-%/containerd:
	@echo "Building $(notdir $(@D)) with its shim and ctr (a few minutes the first time)"
	@rm -rf $(@D).part && mkdir -p $(@D).part
	@CGO_ENABLED=0 go build -C hack/tools/containerd-$* -tags $(CONTAINERD_TAGS) -ldflags '-s -w' -o '$(CURDIR)/$(@D).part/' tool
	@rm -rf $(@D) && mv $(@D).part $(@D)

$(NODE_BIN)/azure-parseconfig: PROGRAM = acr ./parseconfig
$(NODE_BIN)/azure-parseconfig: $(call stamp,acr)
	$(build-program)

$(NODE_BIN)/acr-credential-provider: $(call stamp,acr)
	@echo "Building acr-credential-provider (a few minutes the first time)"
	@CGO_ENABLED=0 go build -C hack/tools/acr -ldflags '-s -w' -o '$(CURDIR)/$@.part' tool
	@mv $@.part $@

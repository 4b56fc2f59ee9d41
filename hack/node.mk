# The upstream programs that run on a test node (see test/realnode). Each has a module of its
# own under hack/tools, because their dependencies disagree with each other and with ours.

NODE_BIN := .cache/bin

# The test node uses the overlayfs snapshotter and exports no traces.
CONTAINERD_TAGS := no_aufs,no_btrfs,no_devmapper,no_zfs,no_tracing

NODE_TOOLS := $(NODE_BIN)/containerd-1/containerd $(NODE_BIN)/containerd-2/containerd $(NODE_BIN)/acr-credential-provider

.PHONY: node-tools
ifeq ($(shell uname -s),Linux)
node-tools: $(NODE_TOOLS) ## Build containerd 1.7 and 2.x and the ACR credential provider
else
node-tools:
	@echo "Skipping containerd and the ACR credential provider: the test node needs Linux."
endif

$(NODE_BIN)/containerd-1/containerd: $(call stamp,containerd-1)
$(NODE_BIN)/containerd-2/containerd: $(call stamp,containerd-2)

# The folder appears only when it is whole, so an interrupted build is not taken for a finished one.
$(NODE_BIN)/containerd-%/containerd:
	@echo "Building $(notdir $(@D)) with its shim and ctr (a few minutes the first time)"
	@rm -rf $(@D).part && mkdir -p $(@D).part
	@CGO_ENABLED=0 go build -C hack/tools/containerd-$* -tags $(CONTAINERD_TAGS) -ldflags '-s -w' -o '$(CURDIR)/$(@D).part/' tool
	@rm -rf $(@D) && mv $(@D).part $(@D)

$(NODE_BIN)/acr-credential-provider: $(call stamp,acr)
	@echo "Building acr-credential-provider (a few minutes the first time)"
	@CGO_ENABLED=0 go build -C hack/tools/acr -ldflags '-s -w' -o '$(CURDIR)/$@.part' tool
	@mv $@.part $@

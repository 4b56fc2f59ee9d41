# A management cluster for development. These targets need a Docker engine.

KIND := .cache/bin/kind
CAPI_VERSION = $(shell go list -m -f '{{.Version}}' sigs.k8s.io/cluster-api)
CAPZ := sigs.k8s.io/cluster-api-provider-azure
KUBECTL := kubectl --context kind-latchkey

$(KIND): hack/kind.mk
	GOBIN='$(CURDIR)/$(@D)' go install sigs.k8s.io/kind@v0.33.0
	@touch $@

.PHONY: kind-up tilt-up kind-install kind-down
kind-up: $(KIND) .cache/bin/clusterctl ## Start a kind cluster with cert-manager and Cluster API
	@hack/programs.sh kubectl
	$(KIND) get clusters | grep -qx latchkey || $(KIND) create cluster --name latchkey --wait 5m
	CLUSTER_TOPOLOGY=true EXP_RUNTIME_SDK=true .cache/bin/clusterctl init --kubeconfig-context kind-latchkey --wait-providers \
		--core cluster-api:$(CAPI_VERSION) --bootstrap kubeadm:$(CAPI_VERSION) --control-plane kubeadm:$(CAPI_VERSION)
	@echo "Adding the Azure provider's CRDs, without its controllers, so that the example needs no cloud"
	go mod download $(CAPZ)
	crds="$$(go list -m -f '{{.Dir}}' $(CAPZ))/config/crd/bases" && $(KUBECTL) apply --server-side -f "$$crds" && \
		$(KUBECTL) label --overwrite -f "$$crds" cluster.x-k8s.io/v1beta1=v1beta1

# Tilt loads images with the kind that it finds on PATH, where make has put ours.
tilt-up: $(KIND) ## Run Latchkey in that cluster, with live reload
	@hack/programs.sh tilt kubectl kustomize
	tilt up

kind-install: $(KIND) ## Install a release into that cluster, and apply the example
	$(MAKE) release PLATFORMS=linux/$$(go env GOARCH)
	$(KIND) load image-archive --name latchkey $(DIST)/runtime-extension-latchkey/$(VERSION)/latchkey_$(VERSION)_image.tar
	$(KUBECTL) apply -f $(DIST)/runtime-extension-latchkey/$(VERSION)/runtime-extension-components.yaml
	$(KUBECTL) wait --timeout=5m --for=condition=Discovered extensionconfig/latchkey
	$(KUBECTL) apply -f examples/azure
	$(KUBECTL) wait --timeout=5m --for=condition=NodeCredentialsReady cluster/contoso
	$(KUBECTL) wait --timeout=5m --for=create secret/contoso-latchkey

kind-down: $(KIND) ## Delete that cluster
	$(KIND) delete cluster --name latchkey

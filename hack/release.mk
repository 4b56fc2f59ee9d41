# The release, which needs no Docker engine.

VERSION ?= v0.1.0
IMAGE ?= registry.example.com/latchkey
CHART ?= $(dir $(IMAGE))charts/latchkey
PLATFORMS ?= linux/amd64,linux/arm64,darwin/amd64,darwin/arm64,windows/amd64
DIST ?= dist

RELEASE = go run ./hack/release -version '$(VERSION)' -image '$(IMAGE)' -chart '$(CHART)' -dist '$(DIST)'

.PHONY: release push
release: ## Build the manifests, the chart, the CLI and the image into dist. Set IMAGE to where you will push
	$(RELEASE) -platforms '$(PLATFORMS)'

push: ## Push the image and the chart that "make release" built to IMAGE and CHART, with the logins of "docker login"
	$(RELEASE) -push

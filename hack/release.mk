# The release, which needs no Docker engine.

VERSION ?= v0.1.0
IMAGE ?= registry.example.com/latchkey
PLATFORMS ?= linux/amd64,linux/arm64,darwin/amd64,darwin/arm64,windows/amd64
DIST ?= dist

RELEASE = go run ./hack/release -version '$(VERSION)' -image '$(IMAGE)' -dist '$(DIST)'

.PHONY: release push
release: ## Build the manifests, the CLI and the image into dist. Set IMAGE to where you will push
	$(RELEASE) -platforms '$(PLATFORMS)'

push: ## Push the image that "make release" built to IMAGE, with the logins of "docker login"
	$(RELEASE) -push

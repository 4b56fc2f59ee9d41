# Generated files: the variables' schemas and reference, and the ClusterRole.

CONTROLLER_GEN := $(CURDIR)/.cache/bin/controller-gen
GENERATED := internal/schema/variables docs/variables.md config/rbac/role.yaml

.PHONY: generate manifests verify
generate: manifests $(CONTROLLER_GEN) ## Regenerate the schemas, the variables' reference and the RBAC
	go generate ./internal/schema

# "clusterctl delete" removes a ClusterRole or its binding only if the name starts with the namespace.
manifests: $(CONTROLLER_GEN)
	$(CONTROLLER_GEN) rbac:roleName=latchkey-system-manager paths=./internal/reconcile paths=./internal/features/... paths=./internal/manager paths=./platforms/... output:rbac:dir=config/rbac

verify: ## Fail if a generated file is stale
	@before=$$(find $(GENERATED) -type f | sort | xargs cksum) && $(MAKE) --no-print-directory generate && \
	after=$$(find $(GENERATED) -type f | sort | xargs cksum) && [ "$$before" = "$$after" ] || \
	{ echo 'Generated files were stale. "make generate" has rewritten them: commit the result.'; exit 1; }

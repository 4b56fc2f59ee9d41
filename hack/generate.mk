# Generated files: the variables' schemas and reference, the ClusterRole, and the chart's copies of what is in config.

CONTROLLER_GEN := $(CURDIR)/.cache/bin/controller-gen
GENERATED := internal/schema/variables docs/variables.md config/rbac/role.yaml charts/latchkey/files

.PHONY: generate manifests verify
generate: manifests $(CONTROLLER_GEN) ## Regenerate the schemas, the variables' reference and the RBAC
	go generate ./internal/schema

# "clusterctl delete" removes a ClusterRole or its binding only if the name starts with the namespace.
manifests: $(CONTROLLER_GEN)
	$(CONTROLLER_GEN) rbac:roleName=latchkey-system-manager paths=./internal/reconcile paths=./internal/features/... paths=./internal/manager paths=./platforms/... output:rbac:dir=config/rbac
	cp config/rbac/role.yaml config/prometheus/rules.yaml config/prometheus/dashboard.json charts/latchkey/files

verify: ## Fail if a generated file is stale
	@before=$$(find $(GENERATED) -type f | sort | xargs cksum) && $(MAKE) --no-print-directory generate && \
	after=$$(find $(GENERATED) -type f | sort | xargs cksum) && [ "$$before" = "$$after" ] || \
	{ echo 'Generated files were stale. "make generate" has rewritten them: commit the result.'; exit 1; }

# The main scenarios on the managers of older Cluster APIs. "make test" runs them on the one in go.mod.
OLDER_CAPI ?= v1.12.10 v1.13.6
TOO_OLD_CAPI ?= v1.11.5

# An upgrade is held and released; in the demo, a readiness gate stops a rollout; a rotation replaces no machine, with and
# without live delivery; a bad source holds creation; a class's defaults reach every hook; and the advice can be run.
VERSION_SCENARIOS := TestTheDemoTells|TestAHeldUpgrade|TestWithoutTheReadinessGate|TestTheSkipAnnotation|TestNoChangeToRegistrySettings|TestARunningClusterAdoptsLive|TestABadSourceHoldsCreation|TestVariablesMoveToTheClass|TestAControlPlaneWithARevokedLogin

.PHONY: test-versions

test-versions: $(addprefix .cache/bin/capi-core-,$(OLDER_CAPI) $(TOO_OLD_CAPI)) ## Run the main scenarios on Cluster API v1.12 and v1.13, and see that v1.11 is reported
	@hack/programs.sh etcd kube-apiserver kube-controller-manager kubectl
	@for version in $(OLDER_CAPI); do \
		echo "Cluster API $$version"; \
		CI=true SANDBOX_CAPI=$$version go test -count=1 -timeout=20m -p=1 -parallel=$(TESTS_AT_ONCE) -run '^($(VERSION_SCENARIOS))' ./test/e2e ./test/e2e/rotations ./test/demo || exit; \
	done
	CI=true SANDBOX_CAPI=$(TOO_OLD_CAPI) go test -count=1 -timeout=20m -run '^TestAClusterAPIThatCannotHold' ./test/e2e

# Two of the three programs are named kubeadm. The core manager comes last, since it stands for all three.
.cache/bin/capi-core-%:
	@echo "Building the managers of Cluster API $* (a few minutes the first time)"
	@mkdir -p $@.part && for program in /bootstrap/kubeadm:kubeadm-bootstrap /controlplane/kubeadm:kubeadm-control-plane :core; do \
		GOBIN='$(CURDIR)/$@.part' go install -ldflags '-s -w' sigs.k8s.io/cluster-api$${program%:*}@$* && mv $@.part/* $(@D)/capi-$${program#*:}-$* || exit; \
	done; rmdir $@.part

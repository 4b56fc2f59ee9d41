package faults

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

// tripEveryCheck makes each thing happen that the run must not see, and fails unless it is seen.
func (r *run) tripEveryCheck() {
	t, ctx, m := r.t, r.t.Context(), r.serving

	// This also shows that the hold was the node's doing, and that the gate still opens. It begins first,
	// since Cluster API takes a while to ask again.
	for _, n := range r.held.Nodes("windows") {
		n.SetLogin(m.login.Host, m.login.User, m.login.Password)
	}
	must(t, r.held.annotate(ctx, v1alpha1.RecheckAnnotation, "1"))

	// A password that the audit takes for wrong, but the registry does not, goes everywhere.
	typo := newTypo()
	r.s.Registry.AddLogin(m.login.User, typo, m.Namespace)
	must(t, m.pull.put(ctx, m.pull.content(typo)))
	r.tripMinting()
	r.expect(pastCanary, servedTypo, pastWave)
	if m.nodesHold(m.pull.password()) == nil {
		t.Error("nodes with another password count as converged")
	}

	r.expect(machineVerified, clusterVerified, upgradeEnded)
	// The hook passes only until Cluster API has asked it, which the audit can miss.
	must(t, r.held.annotate(ctx, v1alpha1.SkipChecksAnnotation, sandbox.NextVersion))
	r.expect(hookPassed)

	must(t, m.pull.put(ctx, map[string]string{corev1.DockerConfigJsonKey: ""}))
	_, err := m.WaitCondition(ctx, v1alpha1.NodeCredentialsReadyCondition, metav1.ConditionFalse)
	must(t, err)
	must(t, r.s.Client.Delete(ctx, secretNamed(m.nodes.key)))
	r.expect(outputLost)
	if m.converged(ctx) == nil {
		t.Error("a Cluster with no bundle counts as converged")
	}

	machines, err := m.Machines(ctx, "windows")
	must(t, err)
	must(t, r.s.Client.Delete(ctx, &machines[0]))
	r.expect(machineReplaced)
}

func (r *run) tripMinting() {
	t, ctx, m := r.t, r.t.Context(), r.serving.minter
	stray := m.user.AddCredential("stray", "", nil)
	if err := m.converged(ctx); !errors.Is(err, errOrphans) {
		t.Errorf("a second credential gives %v", err)
	}
	m.user.DeleteCredential(stray.ID)

	login, err := m.inUse(ctx)
	must(t, err)
	m.seeRevocation(ctx, login.ApplicationCredentialID)
	r.expect(revokedInUse)

	// This also shows that Latchkey still knows of all that it has minted.
	must(t, m.SetVariable(ctx, "cloudConfig", "{}"))
	r.expect(passwordCopied)
	sandboxtest.Eventually(t, "the last credential to be revoked", func() error {
		if all := m.user.Credentials(); len(all) > 0 {
			return fmt.Errorf("there are %d", len(all))
		}
		return nil
	})
}

func (r *run) expect(breaches ...breach) {
	for _, b := range breaches {
		r.logStep("trip: " + string(b))
		sandboxtest.Eventually(r.t, fmt.Sprintf("the audit to report %q", b), func() error {
			if !r.audit.has(b) {
				return errors.New("it has not")
			}
			return nil
		})
	}
}

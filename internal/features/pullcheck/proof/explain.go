package proof

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/topology"
)

// Advice is a cause, as a clause, and its fix, as whole sentences.
type Advice struct{ Cause, Fix string }

// Explain returns the message of a condition that tells of a row that is not verified. It leaves out
// what varies between two probes that end alike.
func (v *View) Explain(r *Row) string {
	failure := r.Failure()
	if failure == nil {
		_, advice := v.Awaited(r)
		kind := "Node"
		if r.Node == nil {
			kind = "Machine"
		}
		return strings.TrimSpace(fmt.Sprintf("Waiting for %s %s: %s. %s", kind, r.Name(), advice.Cause, advice.Fix))
	}
	advice := v.Advise(r, failure)
	if failure.Image == "" {
		return fmt.Sprintf("Node %s cannot be checked: %s. %s", r.Name(), advice.Cause, advice.Fix)
	}
	return fmt.Sprintf("Node %s could not pull %s: %s. %s", r.Name(), failure.Image, advice.Cause, advice.Fix)
}

// Awaited says what a pending row waits for, in one word and in full.
func (v *View) Awaited(r *Row) (string, Advice) {
	switch {
	case r.Node == nil:
		return "NoNode", Advice{"it has no Node", fmt.Sprintf("If that lasts, run: kubectl -n %s describe machine %s", v.Cluster.Namespace, r.Machine.Name)}
	case !Ready(r.Node):
		return "NotReady", Advice{"it is not ready", "If that lasts, repair the node or replace it."}
	case r.Pool.Revision == "":
		return "NotDerived", Advice{"its credentials have not been derived", "See the Cluster's condition " + v1alpha1.NodeCredentialsReadyCondition + "."}
	case r.Subject.Live != "" && (r.Record == nil || r.Record.Live != r.Subject.Live):
		return "LoginCached", Advice{"it was updated live, and its kubelet may still cache the old login", "Its probe follows when that cache has expired."}
	default:
		return "Probing", Advice{Cause: "its probe has not ended"}
	}
}

// Advise explains one failed result of the row.
func (v *View) Advise(r *Row, result *Result) Advice {
	advice := v.advise(r, result)
	switch result.Failure {
	case v1alpha1.WrongPlatform, v1alpha1.NoImageForBuild, v1alpha1.PodRefused, v1alpha1.PodAltered:
		// No bundle has a part in these.
	case v1alpha1.NoLogin, v1alpha1.WrongLogin, v1alpha1.NoPermission, v1alpha1.UntrustedCertificate:
		if older := v.older(r); older != "" && v.identityFix(r, result) == "" {
			advice.Fix = older
		} else if older != "" {
			advice.Fix += "\n" + older
		}
	default:
		// A node that rehearses is in service, and an image of the next version is no reason to replace it.
		if !r.Rehearsal {
			advice.Fix = strings.TrimSpace(advice.Fix + " " + v.older(r))
		}
	}
	return advice
}

func (v *View) advise(r *Row, result *Result) Advice {
	host := Registry(result.Image)
	status := fmt.Sprintf("For the kubelet's words, run: latchkey status -n %s %s -o wide", v.Cluster.Namespace, v.Cluster.Name)
	switch result.Failure {
	case v1alpha1.NoLogin:
		return v.refusal(r, result, "the node has no login for "+host, "Add one to "+v.PullSecretsOf(r.Pool))
	case v1alpha1.WrongLogin:
		return v.refusal(r, result, host+" refused the node's login", "Correct it in "+v.PullSecretsOf(r.Pool))
	case v1alpha1.NoPermission:
		return v.refusal(r, result, host+" does not let the node's login read that repository",
			"Check the image's name, and grant the login access or put another in "+v.PullSecretsOf(r.Pool))
	case v1alpha1.NoSuchImage:
		return Advice{host + " has no such image", "Push it, or correct its name in pullCheck.images."}
	case v1alpha1.WrongPlatform:
		return Advice{"the image on " + host + " has no variant for " + platformOf(r),
			"Push one, or give that platform an image of its own in pullCheck.images."}
	case v1alpha1.NoImageForBuild:
		return Advice{"no entry of pullCheck.images is for " + platformOf(r), "Add one with that osBuild, or one without osBuild."}
	case v1alpha1.UntrustedCertificate:
		return Advice{"the node does not trust the certificate of " + host,
			"Check its names and dates, and add its CA to registryAuth.certificateAuthorities."}
	case v1alpha1.DNSFailure:
		return Advice{"the node cannot resolve " + host + " or a host that it points to", "Check the name, and the DNS servers of the node's network."}
	case v1alpha1.RegistryUnreachable:
		return Advice{"the node cannot reach " + host, "Check that the registry is up, and the node's routes, firewall and proxy."}
	case v1alpha1.RateLimited:
		return Advice{host + " is limiting the rate of pulls", "Latchkey backs off. If that lasts, use a mirror or a login with a higher limit."}
	case v1alpha1.SandboxFailure:
		return Advice{"the node could not start the pod's sandbox",
			"Check its network plugin, and that it can pull its pause image (registryAuth.sandboxImage). " + status}
	case v1alpha1.PodRefused:
		return Advice{"the probe pod was refused (" + result.Detail + ")",
			"Exempt the namespace " + Namespace + " from that policy or quota, or make room on the node."}
	case v1alpha1.PodAltered:
		return Advice{"admission changed the probe pod so that it proves nothing: " + result.Detail,
			"Exempt the namespace and the ServiceAccount " + Namespace + " from whatever does that."}
	case v1alpha1.TimedOut:
		return Advice{fmt.Sprintf("the pull from %s did not end within %s", host, r.Timeout()),
			"Check the node's kubelet and network, use a smaller image, or raise pullCheck.timeoutSeconds."}
	default:
		return Advice{"the pull from " + host + " failed for a reason that Latchkey does not know", status}
	}
}

func (v *View) refusal(r *Row, result *Result, cause, fix string) Advice {
	if grant := v.identityFix(r, result); grant != "" {
		return Advice{Registry(result.Image) + " refused the node's identity", "Grant it access: " + grant}
	}
	if host := onlyMirror(r.Pool.Pool, result.Image); host != "" && result.Failure != v1alpha1.UntrustedCertificate && r.Pool.Identity.Serves(host) {
		return Advice{"the mirror on " + host + " refused the node", "Unless a pull Secret covers that host, grant the node's identity access: " + v.Advisor.RefusedPullFix(v.Topology, r.Pool.Pool, host)}
	}
	switch {
	case r.Pool.LiveRevision != "":
		return Advice{cause, fix + "."}
	case r.Pool.Kind == topology.ControlPlane:
		return Advice{cause, fix + ". " + v.rolloutAdvice()}
	}
	return Advice{cause, fix + ", then replace the node."}
}

// onlyMirror returns the host that a pool with an identity asks in place of the image's registry, or "".
func onlyMirror(p *topology.Pool, image string) string {
	auth := p.Variables.RegistryAuth
	if auth == nil || p.Identity == nil {
		return ""
	}
	for _, m := range auth.Mirrors {
		if strings.EqualFold(strings.TrimSpace(m.Registry), Registry(image)) && m.Fallback != nil && !*m.Fallback && len(m.Endpoints) > 0 {
			if u, err := url.Parse(strings.TrimSpace(m.Endpoints[0].URL)); err == nil {
				return strings.ToLower(u.Host)
			}
		}
	}
	return ""
}

func (v *View) identityFix(r *Row, result *Result) string {
	if v.Advisor == nil || result.Failure == v1alpha1.UntrustedCertificate {
		return ""
	}
	return v.Advisor.RefusedPullFix(v.Topology, r.Pool.Pool, Registry(result.Image))
}

// older tells of a node whose bundle is not the one that new machines get, or is empty.
func (v *View) older(r *Row) string {
	live := r.Pool.LiveRevision != ""
	behind := live && r.Node.Annotations[v1alpha1.NodeRevisionAnnotation] != r.Pool.LiveRevision
	_, delivered := r.Node.Annotations[v1alpha1.NodeRevisionAnnotation]
	if behind && !delivered && r.Machine != nil {
		// The updater has not been there yet, so the node has what it booted with.
		behind = !r.Pool.Variables.RegistryAuth.Delivery.AtBootstrap()
	}
	if !behind && (r.Record == nil || !r.Record.Older) {
		return ""
	}
	text := fmt.Sprintf("The node holds an older bundle than Secret %s/%s, or one that has not passed its checks.", v.Cluster.Namespace, node.SecretName(v.Cluster.Name))
	switch {
	case behind, live && !delivered:
		return text + " Live delivery mends that: see the Cluster's condition " + v1alpha1.NodeCredentialsDeliveredCondition + "."
	case r.Pool.Kind == topology.ControlPlane:
		return text + " " + v.rolloutAdvice()
	case r.Machine != nil && r.Pool.Kind != topology.External:
		return text + fmt.Sprintf(" To replace its Machine, run: kubectl -n %s delete machine %s", r.Machine.Namespace, r.Machine.Name)
	}
	return text
}

// rolloutAdvice says how to replace the control plane's machines.
func (v *View) rolloutAdvice() string {
	if !v.UpgradePending() {
		return cluster.RolloutAdvice(v.Cluster)
	}
	return fmt.Sprintf("The upgrade will replace the node, and Cluster API starts no other rollout before it. If only this node holds it, set the annotation %s to %s.",
		v1alpha1.SkipChecksAnnotation, v.Cluster.Spec.Topology.Version)
}

func platformOf(r *Row) string {
	if cluster.OSOf(r.Node) == topology.Windows {
		return "Windows build " + problem.Scrub(buildOf(r.Node))
	}
	return "linux/" + problem.Scrub(r.Node.Status.NodeInfo.Architecture)
}

package windowscalico

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

const (
	// maxFaults keeps the condition readable. The rest appear as these are fixed.
	maxFaults = 6

	helmRelease       = "meta.helm.sh/release-name"
	rke2Release       = "rke2-calico"
	patchInstallation = "kubectl patch installations.operator.tigera.io " + defaultName
)

// fault is one wrong setting. Its text holds nothing from the workload cluster but checked names and
// parsed ranges, because an administrator pastes the command into a shell.
type fault struct{ reason, cause, command string }

// Diagnose returns the WindowsNetworkingReady condition for these settings. Its message has one line for
// each fault, which ends in the command that fixes it. The commands work in the order given.
func (s *Settings) Diagnose() reconcile.Outcome {
	condition := reconcile.Outcome{Status: metav1.ConditionFalse}
	// The operator would undo a change to a pool that its Installation does not have, so that goes first.
	// Both are listed because it changes a pool only while Calico's API server runs.
	declared := s.installation.faults()
	faults := slices.Concat(declared, s.poolFaults())
	installed := slices.ContainsFunc(s.pools, ipPool.servesPods)
	if installed {
		faults = append(faults, s.affinityFaults()...)
	}

	switch {
	case len(faults) > 0:
		condition.Reason, condition.Message = faults[0].reason, describe(faults)
		if len(declared) > 0 {
			condition.Message += s.installation.helmAdvice()
		}
	case !installed:
		condition.Reason = v1alpha1.CalicoNotInstalledReason
		condition.Message = "The workload cluster has no enabled Calico IPPool for pods. Install Calico with its own IPAM and VXLAN, or wait until it has started."
	default:
		condition.Status, condition.Reason = metav1.ConditionTrue, v1alpha1.CalicoReadyReason
		condition.Message = s.installation.dataplaneAdvice()
	}
	return condition
}

func describe(faults []fault) string {
	var lines []string
	for _, f := range faults[:min(len(faults), maxFaults)] {
		lines = append(lines, fmt.Sprintf("* %s. In the workload cluster, run: %s", f.cause, f.command))
	}
	if len(faults) > maxFaults {
		lines = append(lines, fmt.Sprintf("* And %d more.", len(faults)-maxFaults))
	}
	return strings.Join(lines, "\n")
}

// forPods is false for a pool that only gives addresses to load balancers or tunnels.
func forPods(allowedUses []string) bool {
	return len(allowedUses) == 0 || slices.Contains(allowedUses, "Workload")
}

func (p ipPool) servesPods() bool { return !p.Spec.Disabled && forPods(p.Spec.AllowedUses) }

// encapsulation says how the pool differs from VXLAN on every packet, or returns "".
func (p ipPool) encapsulation() string {
	switch {
	case p.Spec.IPIPMode != "" && p.Spec.IPIPMode != "Never":
		return "uses IP-in-IP"
	case p.Spec.VXLANMode == "CrossSubnet":
		return "uses VXLAN only across subnets"
	case p.Spec.VXLANMode != "Always":
		return "has no encapsulation"
	}
	return ""
}

func (s *Settings) poolFaults() []fault {
	var faults []fault
	for _, pool := range s.pools {
		if !pool.servesPods() {
			continue
		}
		name := pool.Metadata.Name
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			name = "NAME"
		}
		patch := fmt.Sprintf("kubectl patch ippools.%s %s --type merge -p ", s.api.Group, name)
		if strings.Contains(pool.Spec.CIDR, ":") {
			faults = append(faults, fault{
				v1alpha1.CalicoIPv6Reason,
				"IPPool " + name + " is IPv6, which Calico on Windows does not support",
				patch + `'{"spec":{"disabled":true}}'`,
			})
		} else if wrong := pool.encapsulation(); wrong != "" {
			faults = append(faults, fault{
				v1alpha1.CalicoEncapsulationReason,
				"IPPool " + name + " " + wrong + ", but Windows needs VXLAN on every packet",
				patch + `'{"spec":{"ipipMode":"Never","vxlanMode":"Always"}}'`,
			})
		}
	}
	return faults
}

func (s *Settings) affinityFaults() []fault {
	const effect = ", so Linux nodes may borrow addresses from Windows nodes, which cannot route them"
	object := s.api.ipamKind + " " + defaultName
	switch {
	case s.ipam == nil:
		return []fault{{
			v1alpha1.CalicoAffinityReason,
			object + " does not exist and strictAffinity is off by default" + effect,
			fmt.Sprintf(`echo '{"apiVersion":%q,"kind":%q,"metadata":{"name":%q},"spec":{"autoAllocateBlocks":true,"strictAffinity":true}}' | kubectl create -f -`,
				s.api.String(), s.api.ipamKind, defaultName),
		}}
	case !s.ipam.Spec.StrictAffinity:
		return []fault{{
			v1alpha1.CalicoAffinityReason,
			object + " has strictAffinity off" + effect,
			fmt.Sprintf(`kubectl patch %s.%s %s --type merge -p '{"spec":{"strictAffinity":true}}'`, s.api.ipamResource, s.api.Group, defaultName),
		}}
	}
	return nil
}

func (in *installation) faults() []fault {
	if in == nil {
		return nil
	}
	var faults []fault
	network := &in.Spec.CalicoNetwork
	// Backwards, so that removing a pool leaves the later commands' indexes as they were.
	for i, pool := range slices.Backward(network.IPPools) {
		cidr, err := netip.ParsePrefix(pool.CIDR)
		if err != nil || pool.DisableNewAllocations || !forPods(pool.AllowedUses) {
			continue
		}
		object := fmt.Sprintf("Installation %s: the pool %s", defaultName, cidr)
		at := fmt.Sprintf("/spec/calicoNetwork/ipPools/%d", i)
		// The test stops a command that has gone stale from changing another pool.
		patch := fmt.Sprintf(`%s --type json -p '[{"op":"test","path":"%s/cidr","value":%q},`, patchInstallation, at, pool.CIDR)
		switch {
		case cidr.Addr().Is6():
			faults = append(faults, fault{
				v1alpha1.CalicoIPv6Reason,
				object + " is IPv6, which Calico on Windows does not support",
				patch + `{"op":"remove","path":"` + at + `"}]'`,
			})
		case pool.Encapsulation != "VXLAN":
			faults = append(faults, fault{
				v1alpha1.CalicoEncapsulationReason,
				object + " does not have the encapsulation VXLAN, which Windows needs on every packet",
				patch + `{"op":"add","path":"` + at + `/encapsulation","value":"VXLAN"}]'`,
			})
		}
	}
	if network.BGP == "Enabled" {
		faults = append(faults, fault{
			v1alpha1.CalicoBGPReason,
			"Installation " + defaultName + " has BGP on, so Windows nodes would not use VXLAN",
			patchInstallation + ` --type merge -p '{"spec":{"calicoNetwork":{"bgp":"Disabled"}}}'`,
		})
	}
	return faults
}

func (in *installation) helmAdvice() string {
	switch in.Metadata.Annotations[helmRelease] {
	case "":
		return ""
	case rke2Release:
		return "\nRKE2 manages the Installation. Make the same change in the HelmChartConfig kube-system/" + rke2Release + ", or an upgrade may undo it."
	default:
		return "\nHelm manages the Installation. Make the same change in the chart's values, or an upgrade may undo it."
	}
}

// dataplaneAdvice is no fault, because RKE2's agent and manual installs put Calico on Windows without the operator.
func (in *installation) dataplaneAdvice() string {
	if in == nil || in.Spec.CalicoNetwork.WindowsDataplane == "HNS" || in.Metadata.Annotations[helmRelease] == rke2Release {
		return ""
	}
	return "Installation " + defaultName + " does not set calicoNetwork.windowsDataplane to HNS, so the operator itself does not put Calico on Windows nodes."
}

package windowscalico

import (
	"fmt"
	"strings"

	"github.com/capi-latchkey/latchkey/topology"
)

// Check refuses a Cluster with windowsCalico whose topology cannot work on Windows.
func Check(c *topology.Cluster) error {
	if c.Variables.WindowsCalico == nil {
		return nil
	}
	for _, cidr := range c.CIDRs {
		if strings.Contains(cidr, ":") {
			return fmt.Errorf("windowsCalico: Cluster %s/%s has the IPv6 range %s in spec.clusterNetwork, but Calico on Windows supports neither IPv6 nor dual stack. Use IPv4 ranges only",
				c.Namespace, c.Name, cidr)
		}
	}
	if err := checkRKE2(c.ControlPlane); err != nil {
		return err
	}
	for _, p := range c.Pools {
		if p.OS == topology.Windows && p.Bootstrap != nil && p.Bootstrap.Ignition() {
			return fmt.Errorf("windowsCalico: %s runs Windows, but %s has the format ignition, which Windows cannot boot from. Use cloud-config",
				p, p.Bootstrap.Object)
		}
	}
	return nil
}

func checkRKE2(controlPlane *topology.Object) error {
	if !controlPlane.Is("RKE2ControlPlane") || !controlPlane.Exists() {
		return nil
	}
	const fix = "Set serverConfig.cni to calico, or to none if you install Calico yourself"
	switch cni := controlPlane.Get("serverConfig", "cni").String(); cni {
	case "calico", "none":
		return nil
	case "":
		return fmt.Errorf("windowsCalico: %s names no CNI, so RKE2 installs Canal, which does not run on Windows. %s", controlPlane, fix)
	default:
		return fmt.Errorf("windowsCalico: %s has the CNI %q, not Calico. %s", controlPlane, cni, fix)
	}
}

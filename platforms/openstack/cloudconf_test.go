package openstack

import (
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	cinder "k8s.io/cloud-provider-openstack/pkg/csi/cinder/openstack"
	occm "k8s.io/cloud-provider-openstack/pkg/openstack"
	"k8s.io/cloud-provider-openstack/pkg/util"
	"k8s.io/cloud-provider-openstack/pkg/util/metadata"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

const everySetting = `
loadBalancer: {enabled: false, provider: f5, method: SOURCE_IP, version: v2, networkID: "n", subnetID: s, memberSubnetID: m,
  floatingNetworkID: fn, floatingSubnetID: fs, floatingSubnet: "~a;b", floatingSubnetTags: "&x,y", internal: true, createMonitor: true,
  monitorDelay: 1m30s, monitorTimeout: 7s, monitorMaxRetries: 4, monitorMaxRetriesDown: 5, manageSecurityGroups: true,
  nodeSelector: "env=prod,edge", cascadeDelete: false, flavorID: f, availabilityZone: az, enableIngressHostname: true,
  ingressHostnameSuffix: example.com, maxSharedLB: 6, containerStore: external, defaultTLSContainerRef: ref, providerRequiresSerialAPICalls: true}
loadBalancerClasses:
- {name: a "b", networkID: cn, subnetID: cs, memberSubnetID: cm, floatingNetworkID: cfn, floatingSubnetID: cfs, floatingSubnet: g*, floatingSubnetTags: t}
- {name: empty}
networking: {ipv6SupportDisabled: true, publicNetworkNames: [p1, p2], internalNetworkNames: [i1], addressSortOrder: [10.0.0.0/8, "fd00::/8"]}
route: {routerID: r}
metadata: {searchOrder: [metadataService, configDrive], requestTimeout: 1.5s}
blockStorage: {nodeVolumeAttachLimit: 25, rescanOnResize: true, ignoreVolumeAZ: true, ignoreVolumeMicroversion: true}
`

func everySettingFile(t *testing.T) []byte {
	t.Helper()
	config, err := deriveFrom(t, everySetting, cloudsWith(credential), "")
	must(t, err)
	return cloudConfOf(config)
}

func TestBothConsumersReadEverySettingAsIntended(t *testing.T) {
	got, storage := readBack(t, everySettingFile(t))
	want := occm.Config{
		Global: got.Global,
		LoadBalancer: occm.LoadBalancerOpts{
			LBProvider: "f5", LBMethod: "SOURCE_IP", LBVersion: "v2", NetworkID: "n", SubnetID: "s", MemberSubnetID: "m",
			FloatingNetworkID: "fn", FloatingSubnetID: "fs", FloatingSubnet: "~a;b", FloatingSubnetTags: "&x,y", InternalLB: true, CreateMonitor: true,
			MonitorDelay: util.MyDuration{Duration: 90 * time.Second}, MonitorTimeout: util.MyDuration{Duration: 7 * time.Second},
			MonitorMaxRetries: 4, MonitorMaxRetriesDown: 5, ManageSecurityGroups: true, NodeSelector: "env=prod,edge", FlavorID: "f",
			AvailabilityZone: "az", EnableIngressHostname: true, IngressHostnameSuffix: "example.com", MaxSharedLB: 6,
			ContainerStore: "external", TlsContainerRef: "ref", ProviderRequiresSerialAPICalls: true,
		},
		LoadBalancerClass: map[string]*occm.LBClass{
			`a "b"`: {NetworkID: "cn", SubnetID: "cs", MemberSubnetID: "cm", FloatingNetworkID: "cfn", FloatingSubnetID: "cfs", FloatingSubnet: "g*", FloatingSubnetTags: "t"},
			"empty": {},
		},
		Networking: occm.NetworkingOpts{
			IPv6SupportDisabled: true, PublicNetworkName: []string{"p1", "p2"}, InternalNetworkName: []string{"i1"}, AddressSortOrder: "10.0.0.0/8,fd00::/8",
		},
		Route:    occm.RouterOpts{RouterID: "r"},
		Metadata: metadata.Opts{SearchOrder: "metadataService,configDrive", RequestTimeout: util.MyDuration{Duration: 1500 * time.Millisecond}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	must(t, metadata.CheckMetadataSearchOrder(got.Metadata.SearchOrder))
	wantStorage := cinder.BlockStorageOpts{NodeVolumeAttachLimit: 25, RescanOnResize: true, IgnoreVolumeAZ: true, IgnoreVolumeMicroversion: true}
	if diff := cmp.Diff(wantStorage, storage); diff != "" {
		t.Error(diff)
	}
}

// consumersKeys lists "Section.key" for every key that either consumer's config type has.
func consumersKeys() map[string]bool {
	keys := map[string]bool{}
	for _, config := range []reflect.Type{reflect.TypeFor[occm.Config](), reflect.TypeFor[cinder.Config]()} {
		for section := range config.Fields() {
			options := section.Type
			if options.Kind() == reflect.Map {
				options = options.Elem().Elem()
			}
			for field := range options.Fields() {
				key, _, _ := strings.Cut(field.Tag.Get("gcfg"), ",")
				if key == "" {
					key = strings.ToLower(field.Name)
				}
				keys[section.Name+"."+key] = true
			}
		}
	}
	return keys
}

var sectionOrKey = regexp.MustCompile(`(?m)^\[(\w+)|^([\w-]+) = `)

func writtenKeys(file []byte) (keys []string) {
	var section string
	for _, match := range sectionOrKey.FindAllStringSubmatch(string(file), -1) {
		if match[1] != "" {
			section = match[1]
		} else {
			keys = append(keys, section+"."+match[2])
		}
	}
	return keys
}

func wantOnlyKnownKeys(t *testing.T, file []byte) {
	t.Helper()
	known := consumersKeys()
	for _, key := range writtenKeys(file) {
		if !known[key] {
			t.Errorf("no consumer knows the key %s", key)
		}
	}
}

func TestEveryKeyOfTheConsumersIsWrittenOrListedAsLeftOut(t *testing.T) {
	leftOut := []string{
		// These are written as the user's and the project's domain.
		"Global.domain-id", "Global.domain-name",
		// A token expires, and a trustee is an old spelling of a user with a trust.
		"Global.token", "Global.trustee-id", "Global.trustee-password",
		// CAPO's Secret has no place for a client certificate.
		"Global.cert-file", "Global.key-file",
		// The file is complete by itself.
		"Global.use-clouds", "Global.clouds-file", "Global.cloud",
		// These fields are filled by the consumers' own code.
		"Global.cafilecontents", "LoadBalancer.lbclasses",
	}
	files := [][]byte{everySettingFile(t)}
	for _, login := range logins {
		config, err := deriveFrom(t, "{}", cloudsWith(login.auth, "region_name: north", "interface: public", "verify: false"), newCA(t))
		must(t, err)
		files = append(files, cloudConfOf(config))
	}
	unwritten := consumersKeys()
	for _, file := range files {
		wantOnlyKnownKeys(t, file)
		for _, key := range writtenKeys(file) {
			delete(unwritten, key)
		}
	}
	if diff := cmp.Diff(slices.Sorted(slices.Values(leftOut)), slices.Sorted(maps.Keys(unwritten))); diff != "" {
		t.Errorf("the keys that are never written (+) are not those listed as left out (-):\n%s", diff)
	}
}

func TestIDsDefaultToTheStatus(t *testing.T) {
	const (
		network = `network: {id: net, subnets: [{id: six, cidr: "fd00::/64"}, {id: sub, cidr: 10.6.0.0/24}]}`
		full    = "{ready: true, externalNetwork: {id: ext}, router: {id: router}, " + network + "}"
	)
	type ids struct{ Network, Subnet, Floating, Router string }
	tests := []struct {
		name, variable, status string
		want                   *ids
	}{
		{"the networks are filled in, the IPv4 subnet first", "{}", full, &ids{"net", "sub", "ext", ""}},
		{"the router only where routes are asked for", "route: {}", full, &ids{"net", "sub", "ext", "router"}},
		{"the user's subnet is not paired with the cluster's network", "loadBalancer: {subnetID: mine, floatingNetworkID: far}", full, &ids{"", "mine", "far", ""}},
		{"the user's network is not paired with the cluster's subnet", "loadBalancer: {networkID: mine}", full, &ids{"mine", "", "ext", ""}},
		{"nor is a class's subnet", "loadBalancerClasses: [{name: a, subnetID: mine}]", full, &ids{"", "sub", "ext", ""}},
		{"nor is a class's network", "loadBalancerClasses: [{name: a, networkID: mine}]", full, &ids{"net", "", "ext", ""}},
		{"internal load balancers get no floating network", "loadBalancer: {internal: true}", full, &ids{"net", "sub", "", ""}},
		{"a cluster with no external network and no router does not wait for them", "route: {}", "{initialization: {provisioned: true}, " + network + "}", &ids{"net", "sub", "", ""}},
		{"a provisioned cluster with no network does not wait for one", "{}", "{ready: true}", &ids{}},
		{"without load balancers nothing waits", "loadBalancer: {enabled: false}", "{}", &ids{}},
		{"a cluster that is not ready for another reason does not wait", "{}", "{ready: false, " + network + "}", &ids{"net", "sub", "", ""}},
		{"a network whose subnet is still to come is waited for", "{}", "{network: {id: net}}", nil},
		{"a router that is still to come is waited for", "route: {}", "{" + network + "}", nil},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			c, reader := liveCluster(t, test.variable, ownIdentity, test.status), readerOf(cloudsSecret("clouds", cloudsWith(credential), ""))
			must(t, Platform{}.CheckSources(t.Context(), c, reader))
			config, err := Platform{}.CloudConfig(t.Context(), c, reader)
			if test.want == nil {
				wantProblem(t, err, v1alpha1.WaitingForInfrastructureReason, "OpenStackCluster demo")
				return
			}
			must(t, err)
			got, _ := readBack(t, cloudConfOf(config))
			lb := got.LoadBalancer
			if diff := cmp.Diff(test.want, &ids{lb.NetworkID, lb.SubnetID, lb.FloatingNetworkID, got.Route.RouterID}); diff != "" {
				t.Error(diff)
			}
			if lacksRouter := c.Variables.CloudConfig.Route != nil && test.want.Router == ""; lacksRouter != strings.Contains(config.Note, "routerID") {
				t.Errorf("the note is %q", config.Note)
			}
		})
	}
}

func TestOVNGetsTheOneMethodThatItSupports(t *testing.T) {
	config, err := deriveFrom(t, "loadBalancer: {enabled: true, provider: ovn}", cloudsWith(credential), "")
	must(t, err)
	if got, _ := readBack(t, cloudConfOf(config)); got.LoadBalancer.LBMethod != "SOURCE_IP_PORT" {
		t.Errorf("lb-method is %s", got.LoadBalancer.LBMethod)
	}
}

// Any change to these bytes restarts the cloud controller of every workload cluster.
func TestTheFileStaysByteForByteTheSame(t *testing.T) {
	c := liveCluster(t, "blockStorage: {ignoreVolumeAZ: true}", ownIdentity, "{externalNetwork: {id: ext}, network: {id: net, subnets: [{id: sub}]}}")
	config, err := Platform{}.CloudConfig(t.Context(), c, readerOf(cloudsSecret("clouds", cloudsWith(credential, "region_name: north"), newCA(t))))
	must(t, err)
	const want = `# Written by Latchkey. Change clouds.yaml or the Cluster's variable cloudConfig instead.

[Global]
auth-url = "https://keystone.example.com/v3"
region = "north"
ca-file = "/etc/config/ca.crt"
application-credential-id = "77ab"
application-credential-secret = "s3cret"

[LoadBalancer]
network-id = "net"
subnet-id = "sub"
floating-network-id = "ext"

[BlockStorage]
ignore-volume-az = true
`
	if diff := cmp.Diff(want, string(cloudConfOf(config))); diff != "" {
		t.Error(diff)
	}
}

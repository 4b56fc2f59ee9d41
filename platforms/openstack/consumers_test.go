package openstack

import (
	"bytes"
	"testing"

	"gopkg.in/gcfg.v1"
	cpo "k8s.io/cloud-provider-openstack/pkg/client"
	"k8s.io/cloud-provider-openstack/pkg/csi/manila/options"
	"k8s.io/cloud-provider-openstack/pkg/kms/barbican"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// manilaOptionsOf returns what Manila CSI reads from its Secret.
func manilaOptionsOf(t *testing.T, clouds, ca string) *cpo.AuthOpts {
	t.Helper()
	config, err := deriveFrom(t, "secrets: [{namespace: manila, format: Manila}]", clouds, ca)
	must(t, err)
	if got := config.Secrets[0].String(); got != "manila/csi-manila-secrets" {
		t.Errorf("the Secret is %s", got)
	}
	keys := map[string]string{}
	for key, value := range config.Secrets[0].Data {
		keys[key] = string(value)
	}
	read, err := options.NewOpenstackOptions(keys)
	must(t, err)
	return read
}

func TestManilaReadsItsKeys(t *testing.T) {
	got := manilaOptionsOf(t, cloudsWith(credential, "region_name: north", "interface: internal", "verify: false"), "")
	want := cpo.AuthOpts{
		AuthURL: keystoneURL, Region: "north", EndpointType: "internal", TLSInsecure: "true",
		ApplicationCredentialID: "77ab", ApplicationCredentialSecret: "s3cret",
	}
	if *got != want {
		t.Errorf("got %+v", got)
	}
	_, err := deriveFrom(t, "secrets: [{format: Manila, key: x}]", cloudsWith(credential), "")
	wantProblem(t, err, v1alpha1.TopologyInvalidReason, "secrets[0].key")
}

func TestBarbicanReadsItsSectionAndTheOtherReadersPassOverIt(t *testing.T) {
	config, err := deriveFrom(t, `{keyManager: {keyID: 'a"b;c'}, loadBalancer: {internal: true}}`, cloudsWith(credential), "")
	must(t, err)
	readBack(t, cloudConfOf(config))
	var got barbican.Config
	must(t, gcfg.FatalOnly(gcfg.ReadInto(&got, bytes.NewReader(cloudConfOf(config)))))
	if got.KeyManager.KeyID != `a"b;c` || got.Global.ApplicationCredentialSecret != "s3cret" {
		t.Errorf("got %+v", got)
	}
}

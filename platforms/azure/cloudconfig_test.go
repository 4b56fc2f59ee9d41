package azure_test

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/platforms/azure"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/topology"
)

const capzConfig = `{"cloud": "AzurePublicCloud", "subscriptionId": "s", "resourceGroup": "g", "aadClientSecret": "s3cr3t<\"é",
  "vnetName": "v", "loadBalancerSku": "Standard", "LoadBalancerName": "capz", "maximumLoadBalancerRuleCount": 250}`

func withCloudConfig(t *testing.T, keys *v1alpha1.AzureCloudConfig, capz string) (*topology.Cluster, client.Reader) {
	t.Helper()
	c := vmCluster("null").read(t).Cluster
	c.Variables.CloudConfig = &v1alpha1.CloudConfig{Azure: keys}
	c.ControlPlane = topology.NewObject([]byte(`{"kind": "KubeadmControlPlane", "spec": {"machineTemplate": {"spec": {"infrastructureRef": {"name": "cp"}}}}}`))
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "cp-azure-json"}, Data: map[string][]byte{"control-plane-azure.json": []byte(capz)}}
	return c, fake.NewClientBuilder().WithObjects(secret).Build()
}

// fill gives every field a value that is not its zero.
func fill(v reflect.Value, serial *int64) {
	*serial++
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), serial)
	case reflect.Struct:
		for _, field := range v.Fields() {
			fill(field, serial)
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), serial)
	case reflect.Map:
		v.Set(reflect.ValueOf(map[string]string{"a=b": "no"}))
	case reflect.String:
		v.SetString(strings.Repeat("x", int(*serial)) + ` #: "{{\`)
	case reflect.Bool:
		v.SetBool(true)
	default:
		v.SetInt(*serial)
	}
}

// within reports whether the cloud controller has understood all of a value.
func within(written, understood any) bool {
	switch w := written.(type) {
	case map[string]any:
		u, _ := understood.(map[string]any)
		for key, value := range w {
			if !within(value, u[key]) {
				return false
			}
		}
		return true
	case []any:
		u, _ := understood.([]any)
		return len(u) == len(w) && within(w[0], u[0])
	}
	return written == understood
}

func TestTheCloudControllerReadsEveryKeyThatIsWritten(t *testing.T) {
	programs.SkipIfShort(t)
	all := &v1alpha1.AzureCloudConfig{}
	fill(reflect.ValueOf(all).Elem(), new(int64))
	for name, keys := range map[string]*v1alpha1.AzureCloudConfig{"none": nil, "all": all, "false": {ExcludeMasterFromStandardLB: new(false)}} {
		t.Run(name, func(t *testing.T) {
			c, reader := withCloudConfig(t, keys, capzConfig)
			config, err := azure.Platform{}.CloudConfig(t.Context(), c, reader)
			if err != nil || len(config.Secrets) != 1 || config.Secrets[0].String() != "kube-system/azure-cloud-provider" {
				t.Fatalf("got %+v and %v", config, err)
			}
			parser := exec.CommandContext(t.Context(), programs.Path(t, "azure-parseconfig"))
			parser.Stdin, parser.Env = bytes.NewReader(config.Secrets[0].Data["cloud-config"]), []string{}
			output, err := parser.Output()
			var understood map[string]any
			want := map[string]any{"aadClientSecret": `s3cr3t<"é`, "vnetName": "v", "loadBalancerName": "capz", "maximumLoadBalancerRuleCount": 250.0}
			if err != nil || json.Unmarshal(output, &understood) != nil || keys != nil && json.Unmarshal(toJSONOf(t, keys), &want) != nil {
				t.Fatalf("%v: %s", err, output)
			}
			for key, value := range want {
				if !within(value, understood[key]) {
					t.Errorf("%s (-written +understood):\n%s", key, cmp.Diff(value, understood[key]))
				}
			}
		})
	}
}

func toJSONOf(t *testing.T, keys *v1alpha1.AzureCloudConfig) []byte {
	t.Helper()
	raw, err := json.Marshal(keys)
	if err != nil {
		t.Fatal(err)
	}
	return raw
}

func TestABrokenAzureJSONIsRefusedWithoutBeingQuoted(t *testing.T) {
	for _, text := range []string{"", "null", "[]", `{"aadClientSecret": "s3cr3t"}`, capzConfig[:90]} {
		c, reader := withCloudConfig(t, nil, text)
		_, err := azure.Platform{}.CloudConfig(t.Context(), c, reader)
		if err == nil || !strings.Contains(err.Error(), "Secret ns/cp-azure-json, key control-plane-azure.json") || strings.Contains(err.Error(), "s3cr3t") {
			t.Errorf("%s: got %v", text, err)
		}
	}
	c, reader := withCloudConfig(t, nil, capzConfig)
	if file, _, err := (azure.Platform{}).CloudConfigFile(t.Context(), c, nil, reader, true); err != nil || bytes.Contains(file, []byte("s3cr3t")) || !bytes.Contains(file, []byte("vnetName")) {
		t.Errorf("the masked file is %s, with %v", file, err)
	}
}

func TestOpenStacksFieldsAreRefusedByName(t *testing.T) {
	for value, field := range map[string]string{"{route: {}}": "route", "{verifyLogin: false}": "verifyLogin", "{secrets: [{}, {caKey: a}]}": "secrets[1].caKey"} {
		c := vmCluster("null")
		c.variables["cloudConfig"] = value
		c.wantRefusal(t, "cloudConfig."+field+" works only on OpenStack")
	}
	aksCluster(managed(""), map[string]string{"cloudConfig": "{}"}, nil).wantRefusal(t, "AKS runs it")
}

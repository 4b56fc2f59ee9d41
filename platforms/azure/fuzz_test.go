package azure_test

import (
	"encoding/json"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/platforms/azure"
)

// The cloud controller reads the variable's keys, and CAPZ's others as they were. No refusal or preview shows the secret.
func FuzzAzureJSON(f *testing.F) {
	// SECRET stands for a whole member, so that the fuzzer cannot move the value to a key that is no secret.
	const start = `{"subscriptionId": "s", "resourceGroup": "g", SECRET`
	for _, seed := range []string{start + "}", start + `, "LoadBalancerName": "capz", "loadbalancername": 1}`, start, `{SECRET}`, "null"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		const marker = "marker-client-secret"
		text = strings.ReplaceAll(text, "SECRET", `"aadClientSecret": "`+marker+`"`)
		c, reader := withCloudConfig(t, &v1alpha1.AzureCloudConfig{LoadBalancerName: "own"}, text)
		config, err := azure.Platform{}.CloudConfig(t.Context(), c, reader)
		if err != nil {
			if problem.As(err) == nil || strings.Contains(err.Error(), marker) {
				t.Errorf("got %v", err)
			}
			return
		}
		var before, after map[string]any
		var read struct{ LoadBalancerName string }
		written := config.Secrets[0].Data["cloud-config"]
		if err := json.Unmarshal(written, &read); err != nil || read.LoadBalancerName != "own" {
			t.Errorf("%s is read as %+v, with %v", written, read, err)
		}
		// A number that is too large fails both alike, and the rest is still read.
		_, _ = json.Unmarshal([]byte(text), &before), json.Unmarshal(written, &after)
		for key, value := range before {
			if !strings.EqualFold(key, "loadBalancerName") && !reflect.DeepEqual(value, after[key]) {
				t.Errorf("the key %q has changed in %s", key, written)
			}
		}
		if masked, _, err := (azure.Platform{}).CloudConfigFile(t.Context(), c, nil, reader, true); err != nil || strings.Contains(string(masked), marker) {
			t.Errorf("the preview is %s, with %v", masked, err)
		}
	})
}

// However a class's script sets up credential providers, the pool is refused by name, or Latchkey's own go to plain paths.
func FuzzClassProviders(f *testing.F) {
	for _, seed := range []string{
		"kubelet --image-credential-provider-config=/etc/p.yaml --image-credential-provider-bin-dir '/opt/bin/'",
		`$args += "--image-credential-provider-config=C:\k\p.yaml"`, "# --image-credential-provider-config=$X",
		"--image-credential-provider-bin-dir=$HOME/bin", "--image-credential-provider-config=/a --image-credential-provider-config=/b",
	} {
		f.Add(seed, false)
		f.Add(seed, true)
	}
	plain := regexp.MustCompile(`^([A-Za-z]:)?/[-\w./]+$`)
	f.Fuzz(func(t *testing.T, script string, windows bool) {
		osType := map[bool]string{false: "Linux", true: "Windows"}[windows]
		spec := "{preKubeadmCommands: [" + strconv.QuoteToASCII(strings.ToValidUTF8(script, "")) + "]}"
		c := vmCluster(pull, worker(machine(osType), kubeadm(spec)))
		if err := (azure.Platform{}).Patch(c.read(t).Cluster); err != nil {
			if !strings.Contains(err.Error(), "KubeadmConfigTemplate") {
				t.Errorf("the refusal does not name the template: %v", err)
			}
			return
		}
		_, bundle := build(t, c.read(t).Cluster)
		for _, record := range bundle.Records {
			if len(record.Fields) > 0 && !plain.MatchString(record.Fields[0]) {
				t.Errorf("a record of the kind %s is for %q", record.Kind, record.Fields[0])
			}
		}
	})
}

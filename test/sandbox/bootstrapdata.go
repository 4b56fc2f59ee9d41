package sandbox

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"

	"github.com/capi-latchkey/latchkey/test/userdata"
)

// bootstrapData is what cloud-init or Ignition would do with a machine's user data.
type bootstrapData struct {
	files    map[string][]byte
	commands []string
}

func parseBootstrapData(content []byte) (*bootstrapData, error) {
	data, err := userdata.Parse(content)
	if err != nil {
		return nil, err
	}
	parsed := &bootstrapData{files: map[string][]byte{}, commands: data.Commands}
	for _, file := range data.Files {
		if file.Append {
			file.Content = append(parsed.files[foldPath(file.Path)], file.Content...)
		}
		parsed.files[foldPath(file.Path)] = file.Content
	}
	return parsed, nil
}

// registration returns the kubelet's flags and the Node's taints, from kubeadm's configuration.
func (d *bootstrapData) registration() (map[string]string, []corev1.Taint, error) {
	documents, err := Decode(slices.Concat(d.files["/run/kubeadm/kubeadm-join-config.yaml"], d.files["/run/kubeadm/kubeadm.yaml"], d.files["/etc/kubeadm.yml"]))
	if err != nil {
		return nil, nil, fmt.Errorf("reading kubeadm's configuration: %w", err)
	}
	var registration struct {
		// This is the form of Kubernetes 1.31 and later.
		Args   []bootstrapv1.Arg `json:"kubeletExtraArgs"`
		Taints []corev1.Taint    `json:"taints"`
	}
	for _, document := range documents {
		if section, ok := document.Object["nodeRegistration"].(map[string]any); ok {
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(section, &registration); err != nil {
				return nil, nil, fmt.Errorf("reading kubeadm's nodeRegistration: %w", err)
			}
		}
	}
	args := map[string]string{}
	for _, arg := range registration.Args {
		args[arg.Name] = ptr.Deref(arg.Value, "")
	}
	taints := registration.Taints
	// As in kubeadm, the flag takes the place of the list.
	if flag, ok := args["register-with-taints"]; ok {
		taints = nil
		for taint := range strings.SplitSeq(flag, ",") {
			rest, effect, _ := strings.Cut(taint, ":")
			key, value, _ := strings.Cut(rest, "=")
			taints = append(taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
		}
	}
	// The cloud controller would lift this one within seconds.
	return args, slices.DeleteFunc(taints, func(t corev1.Taint) bool { return t.Key == "node.cloudprovider.kubernetes.io/uninitialized" }), nil
}

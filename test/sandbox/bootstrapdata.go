package sandbox

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	"sigs.k8s.io/yaml"
)

// bootstrapData is what cloud-init or Ignition would do with a machine's user data.
type bootstrapData struct {
	files    map[string][]byte
	commands []string
}

func parseBootstrapData(data []byte) (*bootstrapData, error) {
	if bytes.HasPrefix(data, []byte("{")) {
		return parseIgnition(data)
	}
	var config struct {
		Files []struct {
			Path, Encoding, Content string
			Append                  bool
		} `json:"write_files"`
		Commands []string `json:"runcmd"`
	}
	if err := yaml.Unmarshal(data, &config); err != nil {
		return nil, fmt.Errorf("reading the cloud-config: %w", err)
	}
	parsed := &bootstrapData{files: map[string][]byte{}, commands: config.Commands}
	for _, file := range config.Files {
		content, err := decodeContent(file.Content, file.Encoding)
		if err != nil {
			return nil, fmt.Errorf("writing %s: %w", file.Path, err)
		}
		if file.Append {
			content = append(parsed.files[foldPath(file.Path)], content...)
		}
		parsed.files[foldPath(file.Path)] = content
	}
	return parsed, nil
}

func decodeContent(text, encoding string) ([]byte, error) {
	content := []byte(text)
	if strings.Contains(encoding, "base64") {
		var err error
		if content, err = base64.StdEncoding.DecodeString(text); err != nil {
			return nil, err
		}
	}
	if !strings.Contains(encoding, "gzip") {
		return content, nil
	}
	r, err := gzip.NewReader(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

func parseIgnition(data []byte) (*bootstrapData, error) {
	var config struct {
		Storage struct {
			Files []struct {
				Path     string
				Contents struct{ Source, Compression string }
			}
		}
	}
	if err := json.Unmarshal(data, &config); err != nil {
		return nil, fmt.Errorf("reading the Ignition file: %w", err)
	}
	parsed := &bootstrapData{files: map[string][]byte{}}
	for _, file := range config.Storage.Files {
		header, escaped, _ := strings.Cut(file.Contents.Source, ",")
		if !strings.HasPrefix(header, "data:") {
			// A simulated node downloads nothing.
			continue
		}
		text, err := url.PathUnescape(escaped)
		if err == nil {
			parsed.files[foldPath(file.Path)], err = decodeContent(text, header+file.Contents.Compression)
		}
		if err != nil {
			return nil, fmt.Errorf("writing %s: %w", file.Path, err)
		}
	}
	parsed.commands = strings.Split(string(parsed.files["/etc/kubeadm.sh"]), "\n")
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

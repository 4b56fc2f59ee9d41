package bench

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	infrav1 "sigs.k8s.io/cluster-api-provider-azure/api/v1beta1"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta1"       //nolint:staticcheck // CAPZ publishes this version.
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta1" //nolint:staticcheck // CAPZ publishes this version.
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/cluster-api/exp/runtime/topologymutation"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// This file is the baseline: Latchkey's patches for this one class, written as the SDK's guide
// recommends. It is given every advantage: it decodes each variable or its default once and merges nothing,
// has only the kinds that it patches in its scheme, and makes none of Latchkey's checks.

var walkDecoder = func() runtime.Decoder {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(infrav1.GroupVersion, &infrav1.AzureMachineTemplate{})
	scheme.AddKnownTypes(bootstrapv1.GroupVersion, &bootstrapv1.KubeadmConfigTemplate{})
	scheme.AddKnownTypes(controlplanev1.GroupVersion, &controlplanev1.KubeadmControlPlaneTemplate{})
	return serializer.NewCodecFactory(scheme).UniversalDeserializer()
}()

type walker struct {
	secret, identity string
	// windows holds the names of the pools whose machine template says so.
	windows map[string]bool
}

func walkTemplates(ctx context.Context, req *runtimehooksv1.GeneratePatchesRequest, resp *runtimehooksv1.GeneratePatchesResponse) {
	var (
		auth v1alpha1.RegistryAuth
		pull v1alpha1.ACRPull
	)
	variables := topologymutation.ToMap(req.Variables)
	cluster, err := topologymutation.GetStringVariable(variables, "builtin.cluster.name")
	read := func(name string, into any) error {
		if text, ok := req.Settings[v1alpha1.DefaultsPrefix+name]; ok {
			return yaml.Unmarshal([]byte(text), into)
		}
		return topologymutation.GetObjectVariableInto(variables, name, into)
	}
	if err = errors.Join(err, read(v1alpha1.RegistryAuthVariable, &auth), read(v1alpha1.ACRPullVariable, &pull)); err != nil {
		resp.Status, resp.Message = runtimehooksv1.ResponseStatusFailure, err.Error()
		return
	}

	// WalkTemplates shows one template at a time, in any order. Peeking is cheaper than a second walk.
	w := &walker{secret: cluster + "-latchkey", identity: pull.IdentityID, windows: map[string]bool{}}
	for i := range req.Items {
		if item := &req.Items[i]; strings.HasSuffix(item.HolderReference.FieldPath, ".infrastructureRef") {
			w.windows[item.HolderReference.Name] = gjson.GetBytes(item.Object.Raw, "spec.template.spec.osDisk.osType").Str == infrav1.WindowsOS
		}
	}
	topologymutation.WalkTemplates(ctx, walkDecoder, req, resp, w.mutate)
}

func (w *walker) mutate(_ context.Context, o runtime.Object, variables map[string]apiextensionsv1.JSON, holder runtimehooksv1.HolderReference) error {
	switch o := o.(type) {
	case *infrav1.AzureMachineTemplate:
		if holder.Kind == "MachineDeployment" {
			spec := &o.Spec.Template.Spec
			spec.Identity = infrav1.VMIdentityUserAssigned
			spec.UserAssignedIdentities = append(spec.UserAssignedIdentities, infrav1.UserAssignedIdentity{ProviderID: w.identity})
			stamp(&o.ObjectMeta, "identity", string(spec.Identity))
			stamp(&o.ObjectMeta, "userAssignedIdentities", w.identity)
		}
	case *controlplanev1.KubeadmControlPlaneTemplate:
		w.install(&o.ObjectMeta, &o.Spec.Template.Spec.KubeadmConfigSpec, "kubeadmConfigSpec/", false, "registry.control-plane.linux.kubeadm")
	case *bootstrapv1.KubeadmConfigTemplate:
		pool, err := topologymutation.GetStringVariable(variables, "builtin.machineDeployment.topologyName")
		if err != nil {
			return err
		}
		w.patchWorker(&o.ObjectMeta, &o.Spec.Template.Spec, pool, w.windows[holder.Name])
	}
	return nil
}

func (w *walker) patchWorker(meta *metav1.ObjectMeta, spec *bootstrapv1.KubeadmConfigSpec, pool string, windows bool) {
	os, binDir, dir := "linux", "/var/lib/kubelet/credential-provider", "/etc/latchkey"
	if windows {
		os, binDir, dir = "windows", "C:"+binDir, "C:/ProgramData/latchkey"
	}
	for _, flag := range [][2]string{{"image-credential-provider-bin-dir", binDir}, {"image-credential-provider-config", dir + "/credential-provider.yaml"}} {
		spec.JoinConfiguration.NodeRegistration.KubeletExtraArgs[flag[0]] = flag[1]
		stamp(meta, "joinConfiguration/nodeRegistration/kubeletExtraArgs/"+flag[0], flag[1])
	}
	if windows {
		const restart = `if exist C:\k\RestartKubelet.ps1 powershell.exe -NoProfile -NonInteractive -ExecutionPolicy Bypass -File C:\k\RestartKubelet.ps1 || exit /b 1`
		spec.PostKubeadmCommands = append(spec.PostKubeadmCommands, restart)
		stamp(meta, "postKubeadmCommands", restart)
	}
	suffix, pin := ".md-"+pool+"."+os+".kubeadm", sha256.Sum256([]byte(strings.ToLower(w.identity)))
	w.install(meta, spec, "", windows, "registry"+suffix, "acr"+suffix+"."+hex.EncodeToString(pin[:8]))
}

func (w *walker) install(meta *metav1.ObjectMeta, spec *bootstrapv1.KubeadmConfigSpec, prefix string, windows bool, bundles ...string) {
	dir, installer, command, orStop := "/etc/latchkey/", "install.sh", "sh", " || exit 1"
	if windows {
		dir, installer, orStop = "C:/ProgramData/latchkey/", "install.ps1", " || exit /b 1"
		command = "powershell.exe -NoProfile -NonInteractive -ExecutionPolicy Bypass -File"
	}
	add := func(name, key, permissions string) {
		key += ".gz.b64"
		spec.Files = append(spec.Files, bootstrapv1.File{
			Path: dir + name, Owner: "root:root", Permissions: permissions, Encoding: bootstrapv1.GzipBase64,
			ContentFrom: &bootstrapv1.FileSource{Secret: bootstrapv1.SecretFileSource{Name: w.secret, Key: key}},
		})
		command += " " + dir + name
		stamp(meta, prefix+"files", key)
	}
	add(installer, installer, "0700")
	for _, key := range bundles {
		name, _, _ := strings.Cut(key, ".")
		add(name+".bundle", key, "0600")
	}
	spec.PreKubeadmCommands = append(spec.PreKubeadmCommands, command+orStop)
	stamp(meta, prefix+"preKubeadmCommands", command+orStop)
}

func stamp(meta *metav1.ObjectMeta, path, mark string) {
	word := path + "=" + strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(mark))), 16)
	metav1.SetMetaDataAnnotation(meta, v1alpha1.PatchedAnnotation, strings.TrimSpace(meta.Annotations[v1alpha1.PatchedAnnotation]+" "+word))
}

package updater

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/topology"
)

// The images that the updaters start from, unless the variable names others. All that they run is the host's.
const (
	DefaultLinuxImage   = "docker.io/library/busybox:1.37.0"
	DefaultWindowsImage = "mcr.microsoft.com/oss/kubernetes/windows-host-process-containers-base-image:v1.0.0"
)

// PoolLabel on a Node selects its DaemonSet, and so the Secret that it can read. A kubelet may not set
// a label with this prefix, so a node cannot ask for another pool's logins.
const PoolLabel = "latchkey.node-restriction.kubernetes.io/pool"

// ImageAnnotation on a DaemonSet is the image that was asked for, before admission could change it.
const ImageAnnotation = v1alpha1.Prefix + "image"

const (
	bundleSuffix = ".bundle"
	volumeName   = "latchkey"
)

var (
	//go:embed updater.sh
	linuxScript []byte
	//go:embed updater.ps1
	windowsScript []byte
)

// Name returns the name of a pool's DaemonSet and Secret, which is also the value of PoolLabel.
func Name(p *topology.Pool) string {
	// A pool's name may be too long for a label, or hold what an object's name may not.
	readable := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '-'
	}, p.ID())
	return readable[:min(len(readable), 40)] + "-" + shortHash([]byte(p.ID()+" "+string(p.OS)))
}

func shortHash(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:4])
}

// Server is how an updater reaches its own cluster's API server.
type Server struct {
	URL string
	CA  []byte
}

// BundleKey is where a pool's Secret keeps a revision.
func BundleKey(revision string) string { return revision + bundleSuffix }

// ProviderKey is where it keeps the bundle that an Assignment names as its Provider.
func ProviderKey(name string) string { return name + ".provider" }

// SecretData returns what a pool's Secret holds beside its bundles. The Secret is also the updater's
// pull secret, with the stable logins, so that an older password on the node cannot lock the updater out.
func SecretData(os topology.OS, server Server, stable *node.Bundle) map[string][]byte {
	data := map[string][]byte{"server": []byte(server.URL), "ca.crt": server.CA, corev1.DockerConfigJsonKey: []byte(`{"auths":{}}`)}
	for _, record := range stable.Records {
		if record.Kind == node.KubeletLoginsRecord && len(record.Fields) > 1 {
			data[corev1.DockerConfigJsonKey] = []byte(record.Fields[1])
		}
	}
	if os == topology.Windows {
		data["updater.ps1"], data["install.ps1"] = windowsScript, node.Installer(os)
	} else {
		data["updater.sh"], data["install.sh"] = linuxScript, node.Installer(os)
	}
	return data
}

// DaemonSet returns a pool's updater.
func DaemonSet(p *topology.Pool) *appsv1.DaemonSet {
	name := Name(p)
	settings := cmp.Or(p.Variables.RegistryAuth.Live, &v1alpha1.LiveUpdate{})
	pod := corev1.PodSpec{
		OS:                           &corev1.PodOS{Name: corev1.OSName(p.OS)},
		NodeSelector:                 map[string]string{PoolLabel: name, corev1.LabelOSStable: string(p.OS)},
		Tolerations:                  []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		PriorityClassName:            "system-node-critical",
		HostNetwork:                  true, // The CNI's own images may be what the node cannot pull.
		ServiceAccountName:           serviceAccount,
		AutomountServiceAccountToken: new(false),
		ImagePullSecrets:             []corev1.LocalObjectReference{{Name: name}},
		Volumes:                      []corev1.Volume{volume(name)},
		Containers: []corev1.Container{{
			Name:            "updater",
			ImagePullPolicy: corev1.PullIfNotPresent,
			Resources:       corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("16Mi")}},
		}},
	}
	if p.OS == topology.Windows {
		runOnWindows(&pod, cmp.Or(settings.WindowsImage, DefaultWindowsImage))
	} else {
		runOnLinux(&pod, cmp.Or(settings.LinuxImage, DefaultLinuxImage))
	}

	labels := Labels()
	labels[v1alpha1.Prefix+"pool"] = name
	meta := Meta(name)
	metav1.SetMetaDataAnnotation(&meta, ImageAnnotation, pod.Containers[0].Image)
	return &appsv1.DaemonSet{
		ObjectMeta: meta,
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			UpdateStrategy: appsv1.DaemonSetUpdateStrategy{
				// Nothing depends on an updater, and one that cannot start must not hold back the fix.
				RollingUpdate: &appsv1.RollingUpdateDaemonSet{MaxUnavailable: new(intstr.FromString("100%"))},
			},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec:       pod,
			},
		},
	}
}

// volume is one projection, which the kubelet refreshes as a whole and at once when the annotation changes.
func volume(secret string) corev1.Volume {
	field := func(file, path string) corev1.DownwardAPIVolumeFile {
		return corev1.DownwardAPIVolumeFile{Path: file, FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}
	}
	return corev1.Volume{Name: volumeName, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
		DefaultMode: new(int32(0o400)),
		Sources: []corev1.VolumeProjection{
			{Secret: &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: secret}}},
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}},
			{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{
				field("uid", "metadata.uid"),
				field("assignment", "metadata.annotations['"+AssignmentAnnotation+"']"),
			}}},
		},
	}}}
}

func runOnLinux(pod *corev1.PodSpec, image string) {
	const folder = "/run/latchkey-updater"
	// systemctl refuses to act from what it takes for a chroot, which it judges by process 1.
	pod.HostPID = true
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: "host", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/"}}})
	c := &pod.Containers[0]
	c.Image = image
	c.Command = []string{"chroot", "/host", "/bin/sh", folder + "/updater.sh"}
	c.SecurityContext = &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0))}
	c.VolumeMounts = []corev1.VolumeMount{
		// Without propagation this container would pin the volumes of pods that have ended.
		{Name: "host", MountPath: "/host", MountPropagation: new(corev1.MountPropagationHostToContainer)},
		{Name: volumeName, MountPath: "/host" + folder, ReadOnly: true},
	}
}

func runOnWindows(pod *corev1.PodSpec, image string) {
	pod.SecurityContext = &corev1.PodSecurityContext{WindowsOptions: &corev1.WindowsSecurityContextOptions{
		HostProcess: new(true), RunAsUserName: new(`NT AUTHORITY\SYSTEM`),
	}}
	c := &pod.Containers[0]
	c.Image = image
	// containerd's shim replaces the variable as text and hands the line to cmd.exe, so it can hold no PowerShell code.
	c.Command = []string{
		"powershell.exe", "-NoProfile", "-NonInteractive", "-ExecutionPolicy", "Bypass", "-File",
		"%CONTAINER_SANDBOX_MOUNT_POINT%/latchkey/updater.ps1",
	}
	c.VolumeMounts = []corev1.VolumeMount{{Name: volumeName, MountPath: "/latchkey", ReadOnly: true}}
}

package topology

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
)

// Provider is a bootstrap provider.
type Provider string

// The bootstrap providers that Latchkey can patch.
const (
	Kubeadm Provider = "kubeadm"
	RKE2    Provider = "rke2"
)

// Bootstrap edits a pool's bootstrap settings, whichever provider and API version they are written for.
// Call Pool.CheckBootstrap before any edit.
type Bootstrap struct {
	*Object
	dialect dialect
	// args is the kubelet's flags as they were received. They lie deep, and are read again and again.
	args     Value
	ignition bool
}

// dialect says where a provider's API keeps things.
type dialect struct {
	files, before, after, format, kubeletArgs []string
	argStyle                                  argStyle
}

type argStyle int

const (
	argMap     argStyle = iota // {name: value}
	argObjects                 // [{name: name, value: value}]
	argStrings                 // ["name=value"]
)

var (
	kubeadmWorker = dialect{
		files:       []string{"files"},
		before:      []string{"preKubeadmCommands"},
		after:       []string{"postKubeadmCommands"},
		format:      []string{"format"},
		kubeletArgs: []string{"joinConfiguration", "nodeRegistration", "kubeletExtraArgs"},
	}
	kubeadmControlPlane = dialect{
		files:       []string{"kubeadmConfigSpec", "files"},
		before:      []string{"kubeadmConfigSpec", "preKubeadmCommands"},
		after:       []string{"kubeadmConfigSpec", "postKubeadmCommands"},
		format:      []string{"kubeadmConfigSpec", "format"},
		kubeletArgs: []string{"kubeadmConfigSpec", "joinConfiguration", "nodeRegistration", "kubeletExtraArgs"},
	}
	rke2 = dialect{
		files:       []string{"files"},
		before:      []string{"preRKE2Commands"},
		after:       []string{"postRKE2Commands"},
		format:      []string{"agentConfig", "format"},
		kubeletArgs: []string{"agentConfig", "kubelet", "extraArgs"},
		argStyle:    argStrings,
	}
)

func providerOf(o *Object) Provider {
	if !strings.HasSuffix(o.APIVersion, ".cluster.x-k8s.io/v1beta1") && !strings.HasSuffix(o.APIVersion, ".cluster.x-k8s.io/v1beta2") {
		return ""
	}
	switch {
	case o.Is("KubeadmConfig"), o.Is("KubeadmControlPlane"):
		return Kubeadm
	case o.Is("RKE2Config"), o.Is("RKE2ControlPlane"):
		return RKE2
	}
	return ""
}

func newBootstrap(o *Object) *Bootstrap {
	b := &Bootstrap{Object: o, dialect: kubeadmWorker}
	if providerOf(o) == RKE2 {
		b.dialect = rke2
	} else if o.Is("KubeadmControlPlane") {
		b.dialect = kubeadmControlPlane
	}
	if b.dialect.argStyle == argMap && strings.HasSuffix(o.APIVersion, "/v1beta2") {
		b.dialect.argStyle = argObjects
	}
	b.args = o.Get(b.dialect.kubeletArgs...)
	b.ignition = o.Get(b.dialect.format...).String() == string(bootstrapv1.Ignition)
	return b
}

// Ignition reports whether the bootstrap data is for Ignition rather than cloud-init.
func (b *Bootstrap) Ignition() bool { return b.ignition }

// File is a file whose content the bootstrap provider reads from a Secret in the Cluster's namespace.
type File struct {
	Path string
	// Permissions are in octal, such as "0600". Windows ignores them.
	Permissions string
	// Secret and Key locate the content. It must be base64 text: bootstrap data is a Jinja template,
	// which would evaluate anything else.
	Secret, Key string
	// Gzip says that the content was compressed before it was encoded. Ignition cannot undo that.
	Gzip bool
}

// secretFile is the part of kubeadm's File that every supported provider spells alike.
type secretFile struct {
	Path        string               `json:"path"`
	Owner       string               `json:"owner"`
	Permissions string               `json:"permissions,omitempty"`
	Encoding    bootstrapv1.Encoding `json:"encoding"`
	ContentFrom struct {
		Secret bootstrapv1.SecretFileSource `json:"secret"`
	} `json:"contentFrom"`
}

// HasFile reports whether the template itself writes a file at that path.
func (b *Bootstrap) HasFile(name string) bool {
	name = comparablePath(name)
	return slices.ContainsFunc(b.Get(b.dialect.files...).Items(), func(file Value) bool {
		return comparablePath(file.Get("path").String()) == name
	})
}

// comparablePath folds the spellings of one path. Classes write Windows paths with either slash and in any case.
func comparablePath(name string) string {
	if len(name) > 1 && name[1] == ':' {
		name = strings.ToLower(strings.ReplaceAll(name, `\`, "/"))
	}
	return path.Clean(name)
}

// AddFiles adds files after the template's own. It refuses a path that the template writes already.
func (b *Bootstrap) AddFiles(files ...File) error {
	taken := make([]string, 0, 8)
	for _, file := range b.Get(b.dialect.files...).Items() {
		taken = append(taken, comparablePath(file.Get("path").String()))
	}
	for _, f := range files {
		if slices.Contains(taken, comparablePath(f.Path)) {
			return fmt.Errorf("%s already writes %s, which Latchkey would overwrite. Remove that file from the template or from the patch that adds it", b.Object, f.Path)
		}
		file := secretFile{Path: f.Path, Owner: "root:root", Permissions: f.Permissions, Encoding: bootstrapv1.Base64}
		file.ContentFrom.Secret = bootstrapv1.SecretFileSource{Name: f.Secret, Key: f.Key}
		if f.Gzip {
			file.Encoding = bootstrapv1.GzipBase64
		}
		b.Append(b.dialect.files, &file, f.Key)
	}
	return nil
}

// RunBeforeJoin adds a command after the template's own, which may be what installs containerd.
func (b *Bootstrap) RunBeforeJoin(command string) { b.Append(b.dialect.before, command, command) }

// RunAfterJoin adds a command that runs last.
func (b *Bootstrap) RunAfterJoin(command string) { b.Append(b.dialect.after, command, command) }

// KubeletArg returns a flag that the template gives to the kubelet of a joining node. The name has no dashes in front.
func (b *Bootstrap) KubeletArg(name string) (value string, ok bool) {
	if b.dialect.argStyle == argMap {
		arg := b.args.Get(name)
		return arg.String(), arg.Exists()
	}
	for _, arg := range b.args.Items() {
		argName, argValue := arg.Get("name").String(), arg.Get("value").String()
		if b.dialect.argStyle == argStrings {
			argName, argValue, _ = strings.Cut(strings.TrimLeft(arg.String(), "- "), "=")
		}
		if argName == name {
			value, ok = argValue, true
		}
	}
	return value, ok
}

// ExtendKubeadmArg adds an element to one of the kubelet's flags whose value is a list with commas, unless
// the list has it. It is for a kubeadm template, and a flag that KubeletArg has found.
func (b *Bootstrap) ExtendKubeadmArg(name, element string) {
	extend := func(path ...string) {
		elements := strings.FieldsFunc(b.args.Get(path...).String(), func(r rune) bool { return r == ',' })
		if !slices.Contains(elements, element) {
			value := strings.Join(append(elements, element), ",")
			b.Set(slices.Concat(b.dialect.kubeletArgs, path), value, value)
		}
	}
	if b.dialect.argStyle == argMap {
		extend(name)
	}
	// kubeadm sorts the flags, so any of several with one name may be the one that counts.
	for i, arg := range b.args.Items() {
		if arg.Get("name").String() == name {
			extend(strconv.Itoa(i), "value")
		}
	}
}

// AddKubeletArg gives the kubelet of a joining node a flag that KubeletArg has shown to be absent.
func (b *Bootstrap) AddKubeletArg(name, value string) {
	switch b.dialect.argStyle {
	case argMap:
		b.Set(append(slices.Clip(b.dialect.kubeletArgs), name), value, value)
	case argObjects:
		b.Append(b.dialect.kubeletArgs, &bootstrapv1.Arg{Name: name, Value: &value}, value)
	case argStrings:
		b.Append(b.dialect.kubeletArgs, name+"="+value, name+"="+value)
	}
}

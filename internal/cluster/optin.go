// Package cluster shows a Cluster as pools, Machines and nodes, from the objects that exist. A topology
// hook builds the pools from its request instead. It writes nothing.
package cluster

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/defaults"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

// HandlerName returns the name that a topology handler has in another version, from its name in version 1.
func HandlerName(v1 string, version int) string {
	return strings.TrimSuffix(v1, "1") + strconv.Itoa(version)
}

// PatchVersion is the one rule for whether a class's patch is Latchkey's. It returns the version of the
// handlers that the patch calls, or 0 for another extension's patch.
//
// The handlers' names decide, since an ExtensionConfig may have any name. A patch that is only half
// written counts too if it names Latchkey, so that it is corrected rather than passed over.
func PatchVersion(patch, generate, discover string) int {
	handler, extension, _ := strings.Cut(generate, ".")
	version, _ := strconv.Atoi(handler[strings.LastIndex(handler, "v")+1:])
	if version < 1 || handler != HandlerName(v1alpha1.GeneratePatchesHandler, version) {
		return 0
	}
	discovers := strings.HasPrefix(discover, HandlerName(v1alpha1.DiscoverVariablesHandler, version)+".")
	if !discovers && patch != v1alpha1.ExtensionName && !strings.Contains(extension, v1alpha1.ExtensionName) {
		return 0
	}
	return version
}

// VersionOf is PatchVersion for a decoded patch.
func VersionOf(patch *clusterv1.ClusterClassPatch) int {
	if patch.External == nil {
		return 0
	}
	return PatchVersion(patch.Name, patch.External.GeneratePatchesExtension, patch.External.DiscoverVariablesExtension)
}

// PatchOf returns Latchkey's patch in the class, or nil.
func PatchOf(class *clusterv1.ClusterClass) *clusterv1.ClusterClassPatch {
	for i := range class.Spec.Patches {
		if patch := &class.Spec.Patches[i]; VersionOf(patch) > 0 {
			return patch
		}
	}
	return nil
}

// DefaultsOf returns the defaults in the settings of the class's patch.
func DefaultsOf(class *clusterv1.ClusterClass) (defaults.Defaults, error) {
	if patch := PatchOf(class); patch != nil {
		return defaults.Of(patch.External.Settings)
	}
	return defaults.Of(nil)
}

// DefaultsDigest returns the digest of the defaults that the Cluster's class has, as that reader sees it.
func DefaultsDigest(ctx context.Context, reader client.Reader, object *clusterv1.Cluster) (string, error) {
	if !object.Spec.Topology.IsDefined() {
		return "", nil
	}
	class, _, err := optedIn(ctx, reader, object)
	if err != nil {
		return "", err
	}
	d, err := DefaultsOf(class)
	return d.Digest(), err
}

// optedIn returns the Cluster's class and the version of Latchkey's patch in it, which is 0 if it has
// none. The class belongs to the reader's cache and must not be changed.
func optedIn(ctx context.Context, reader client.Reader, object *clusterv1.Cluster) (*clusterv1.ClusterClass, int, error) {
	class := &clusterv1.ClusterClass{}
	if err := reader.Get(ctx, object.GetClassKey(), class, client.UnsafeDisableDeepCopy); err != nil {
		return nil, 0, readFailed(err, clusterv1.ClusterClassKind, object.GetClassKey())
	}
	if patch := PatchOf(class); patch != nil {
		return class, VersionOf(patch), nil
	}
	return class, 0, nil
}

// readFailed takes the reader's word that an object is missing. The manager's client has asked the API server before it says so.
func readFailed(err error, kind string, key client.ObjectKey) error {
	if apierrors.IsNotFound(err) {
		return problem.New(v1alpha1.TemplateMissingReason, "%s %s does not exist, but the Cluster refers to it. Create it again, or correct the reference.", kind, key)
	}
	return fmt.Errorf("reading %s %s: %w", kind, key, err)
}

// Package adopt adds Latchkey's patch and readiness gates to the text of a ClusterClass, and takes
// them out again.
//
// A YAML encoder would reformat the file. So a parser only finds the places, the edits are made to
// the text, and the result is parsed again to check that nothing else has changed.
package adopt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cli/manifest"
	"github.com/capi-latchkey/latchkey/internal/cluster"
)

const (
	patchesKey = "patches"
	gatesKey   = "readinessGates"

	discoverKey    = "discoverVariablesExtension"
	generateKey    = "generatePatchesExtension"
	oldGenerateKey = "generateExtension"
)

// Options says what to do to each ClusterClass.
type Options struct {
	// Remove takes the patch and the gates out.
	Remove bool
	// Extension is the name of the ExtensionConfig that the patch must call. Default: latchkey for a new patch, and any for one that is there.
	Extension string
}

// Result is a file after the edits.
type Result struct {
	// Lines keep their endings. manifest.File.Encode gives them the file's encoding.
	Lines []string
	// Classes counts the ClusterClasses in the file.
	Classes int
	Changed bool
}

// File edits every ClusterClass in a file. Doing so again changes nothing.
func File(file manifest.File, options Options) (*Result, error) {
	lines, err := file.Lines()
	if err != nil {
		return nil, err
	}
	result := &Result{}
	documents := manifest.Documents(lines)
	for i, d := range documents {
		end := len(lines)
		if i+1 < len(documents) {
			end = documents[i+1].Start
		}
		edited := lines[d.Start:end]
		// Other documents are not even parsed, so nothing in them can stand in the way.
		if strings.Contains(d.Text, clusterv1.ClusterClassKind) {
			if edited, err = editDocument(file.Name, d.Start, edited, options, result); err != nil {
				return nil, err
			}
		}
		result.Lines = append(result.Lines, edited...)
	}
	return result, nil
}

func editDocument(file string, start int, lines []string, options Options, result *Result) ([]string, error) {
	before, err := parse(lines)
	if err != nil {
		return nil, manifest.Document{Start: start, Text: source(lines)}.SyntaxError(file, err)
	}
	classes := classesIn(before.root)
	result.Classes += len(classes)
	describe := func(class *yaml.Node, err error) error {
		return fmt.Errorf("%s:%d: ClusterClass %s: %w", file, start+class.Line, before.original(get(class, "metadata", "name")), err)
	}
	for _, class := range classes {
		if err := options.edit(before, class); err != nil {
			return nil, describe(class, err)
		}
	}

	edited, err := before.apply()
	if err != nil {
		return nil, err
	}
	after, err := parse(edited)
	var editedClasses []*yaml.Node
	if err == nil {
		editedClasses = classesIn(after.root)
	}
	for i, class := range classes {
		if len(editedClasses) != len(classes) || !options.verify(class, editedClasses[i]) {
			return nil, describe(class, errors.New("it cannot be edited safely as text. If its patches or worker classes use YAML anchors, edit them by hand. If the file does not end in a line break, add one"))
		}
	}
	result.Changed = result.Changed || len(before.edits) > 0
	return edited, nil
}

func classesIn(n *yaml.Node) []*yaml.Node {
	var classes []*yaml.Node
	switch kind := text(get(n, "kind")); {
	case n.Kind == yaml.DocumentNode, n.Kind == yaml.SequenceNode:
		for _, child := range n.Content {
			classes = append(classes, classesIn(child)...)
		}
	case strings.HasSuffix(kind, "List") && get(n, "items") != nil:
		return classesIn(get(n, "items"))
	case kind == clusterv1.ClusterClassKind && strings.HasPrefix(text(get(n, "apiVersion")), clusterv1.GroupVersion.Group+"/"):
		return []*yaml.Node{n}
	}
	return classes
}

func (o Options) edit(d *document, class *yaml.Node) error {
	spec := get(class, "spec")
	if err := checkShape(class); err != nil {
		return err
	}
	// The gates come first, since a new list of patches may go right after the last of them.
	for _, worker := range items(get(spec, "workers", "machineDeployments")) {
		gates := get(worker, gatesKey)
		at := slices.IndexFunc(items(gates), isGate)
		switch {
		case gates != nil && gates.Kind == yaml.AliasNode, gates == nil && inherits(worker, gatesKey):
			// The list is edited where it is written out.
		case o.Remove && at >= 0:
			d.remove(worker, gatesKey, at)
		case !o.Remove && at < 0:
			d.add(worker, gatesKey, item{{key: "conditionType", value: v1alpha1.RegistryPullVerifiedCondition}}, styleOf(d, class))
		}
	}

	patches := items(get(spec, patchesKey))
	at := slices.IndexFunc(patches, isPatch)
	switch {
	case o.Remove && at >= 0:
		d.remove(spec, patchesKey, at)
	case o.Remove:
	case at >= 0:
		if at < len(patches)-1 {
			d.moveLast(get(spec, patchesKey), at)
		}
		return o.checkPatch(patches[at], handlerFields(class))
	case slices.ContainsFunc(patches, func(p *yaml.Node) bool { return text(get(p, "name")) == v1alpha1.ExtensionName }):
		return fmt.Errorf("it has a patch named %s that does not call %s. Rename or remove that patch", v1alpha1.ExtensionName, v1alpha1.GeneratePatchesHandler)
	default:
		d.add(spec, patchesKey, o.patch(class), styleOf(d, class))
	}
	return nil
}

func checkShape(class *yaml.Node) error {
	var content map[string]any
	if err := class.Decode(&content); err != nil {
		return errors.New("it has a key twice, or a key that is not text")
	}
	if version := text(get(class, "apiVersion")); version != clusterv1.GroupVersion.String() && version != clusterv1.GroupVersion.Group+"/v1beta1" {
		return fmt.Errorf("its apiVersion must be %s or v1beta1", clusterv1.GroupVersion)
	}
	spec := get(class, "spec")
	if !isMapping(spec) {
		return errors.New("it has no spec")
	}
	workers := get(spec, "workers", "machineDeployments")
	lists := []*yaml.Node{get(spec, patchesKey), workers}
	for _, worker := range items(workers) {
		lists = append(lists, get(worker, gatesKey))
	}
	for _, list := range lists {
		if list == nil || list.Tag == nullTag || list.Kind == yaml.AliasNode {
			continue
		}
		if list.Kind != yaml.SequenceNode || slices.ContainsFunc(list.Content, func(n *yaml.Node) bool { return !isMapping(n) }) {
			return errors.New("its patches, worker classes and readiness gates must be lists that are written out, with no placeholder or alias in place of a list or an entry")
		}
	}
	return nil
}

// handlerFields are all that v1beta1 and v1beta2 spell differently here.
func handlerFields(class *yaml.Node) item {
	generate, validate := generateKey, "validateTopologyExtension"
	if strings.HasSuffix(text(get(class, "apiVersion")), "/v1beta1") {
		generate, validate = oldGenerateKey, "validateExtension"
	}
	return item{
		{key: discoverKey, value: v1alpha1.DiscoverVariablesHandler},
		{key: generate, value: v1alpha1.GeneratePatchesHandler},
		{key: validate, value: v1alpha1.ValidateTopologyHandler},
	}
}

func (o Options) patch(class *yaml.Node) item {
	external := handlerFields(class)
	for i := range external {
		external[i].value += "." + cmp.Or(o.Extension, v1alpha1.ExtensionName)
	}
	return item{{key: "name", value: v1alpha1.ExtensionName}, {key: "external", nested: external}}
}

func (o Options) checkPatch(patch *yaml.Node, fields item) error {
	for _, f := range fields {
		switch extension, ok := strings.CutPrefix(text(get(patch, "external", f.key)), f.value+"."); {
		case !ok:
			return fmt.Errorf("its patch %s must have a %s that starts with %q. Add it, or run \"latchkey adopt --remove\" first", text(get(patch, "name")), f.key, f.value+".")
		case o.Extension != "" && extension != o.Extension:
			return fmt.Errorf("its patch %s calls another ExtensionConfig. To move the class, end its three handlers' names with .%s", text(get(patch, "name")), o.Extension)
		}
	}
	return nil
}

func isGate(gate *yaml.Node) bool {
	return text(get(gate, "conditionType")) == v1alpha1.RegistryPullVerifiedCondition
}

func isPatch(patch *yaml.Node) bool {
	generate := cmp.Or(get(patch, "external", generateKey), get(patch, "external", oldGenerateKey))
	return cluster.PatchVersion(text(get(patch, "name")), text(generate), text(get(patch, "external", discoverKey))) > 0
}

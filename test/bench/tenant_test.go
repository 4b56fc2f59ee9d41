package bench

import (
	"bytes"
	"net/http"
	"path"
	"strings"

	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
)

// tenantLabel on a Node says whose it is.
const tenantLabel = "example.com/tenant"

// A tenant is one Cluster's part of the shared workload server: its Nodes, and its own copies of Latchkey's
// two namespaces. It stands in for "latchkey" in their names. It is as long, so the swap keeps protobuf whole.
type tenant string

func (t tenant) own(namespace string) string { return string(t) + namespace[len(t):] }

// enter turns a request into one for the tenant's part, and returns a writer that turns the answer back.
func (t tenant) enter(w http.ResponseWriter, r *http.Request) *renamer {
	inward := strings.NewReplacer(updater.Namespace, t.own(updater.Namespace), proof.Namespace, t.own(proof.Namespace))
	query := r.URL.Query()
	switch group, resource := path.Split(r.URL.Path); {
	case r.Method != http.MethodGet || strings.Contains(group, "/namespaces/"):
	case resource == "nodes":
		query.Set("labelSelector", tenantLabel+"="+string(t))
	case resource == "pods", resource == "configmaps", resource == "daemonsets":
		r.URL.Path = path.Join(group, "namespaces", updater.Namespace, resource)
	}
	r.URL.Path, r.URL.RawQuery = inward.Replace(r.URL.Path), inward.Replace(query.Encode())
	r.Header.Set("Accept-Encoding", "identity")
	setBody(r, []byte(inward.Replace(string(readBody(r)))))
	return &renamer{ResponseWriter: w, outward: strings.NewReplacer(t.own(updater.Namespace), updater.Namespace, t.own(proof.Namespace), proof.Namespace)}
}

type renamer struct {
	http.ResponseWriter
	outward *strings.Replacer
	// held may be the start of a name. No event of a watch ends like one.
	held []byte
}

func (r *renamer) Write(p []byte) (int, error) {
	r.held = append(r.held, p...)
	whole := bytes.TrimRight(r.held, "abcdefghijklmnopqrstuvwxyz0123456789-")
	_, err := r.ResponseWriter.Write([]byte(r.outward.Replace(string(whole))))
	r.held = bytes.Clone(r.held[len(whole):])
	return len(p), err
}

func (r *renamer) finish() { _, _ = r.outward.WriteString(r.ResponseWriter, string(r.held)) }

// Unwrap lets the proxy flush.
func (r *renamer) Unwrap() http.ResponseWriter { return r.ResponseWriter }

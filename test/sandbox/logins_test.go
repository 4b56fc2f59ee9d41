package sandbox

import (
	"testing"

	"github.com/capi-latchkey/latchkey/internal/node"
)

func TestTheKubeletReadsConfigJSONOnlyFromItsOwnFolder(t *testing.T) {
	for _, tc := range []struct {
		rootDir, file string
		logins        int
	}{
		{"", "/var/lib/kubelet/config.json", 1},
		{"", "C:/var/lib/kubelet/config.json", 1},
		{"", "/data/config.json", 0},
		{"/data", "/data/config.json", 1},
		{"/data", "/var/lib/kubelet/config.json", 0},
	} {
		bundle := &node.Bundle{}
		bundle.Add(node.KubeletLoginsRecord, tc.file, `{"auths": {"example.com": {"auth": "YTpi"}}}`)
		n := &Node{KubeletArgs: map[string]string{"root-dir": tc.rootDir}, bundles: map[string]*node.Bundle{"registry": bundle}}
		if logins, err := n.kubeletLogins("example.com/app", nil); err != nil || len(logins) != tc.logins {
			t.Errorf("%+v: got %d logins, %v", tc, len(logins), err)
		}
	}
}

//go:build linux

package linux_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"

	"github.com/capi-latchkey/latchkey/internal/node"
)

func fileBundle(path, content string) []byte {
	b := &node.Bundle{Name: "acr"}
	b.Add(node.FileRecord, path, content)
	return b.Encode()
}

func TestABundleOwnsOnlyItsOwnFiles(t *testing.T) {
	t.Parallel()
	const binary = "\x00\xff no newline"
	s := newPlainNode(t)
	s.install(oneLogin("").Bundle(t), fileBundle("/etc/a b/c*", binary))
	s.equal("the file", "-rw------- "+binary, s.files()["/etc/a b/c*"])

	s.install(fileBundle("/etc/empty", ""))
	s.equal("the older file is left", false, s.has("/etc/a b/c*"))
	s.equal("the newer file", "", s.read("/etc/empty"))
	s.equal("the other bundle's logins", oneLogin("").Logins, s.kubeletLogins())
}

func TestAProgramIsFoundOrDownloaded(t *testing.T) {
	t.Parallel()
	const path, content = "/opt/provider/run", "#!/bin/sh\n"
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
	bundle := func(url, digest string) []byte {
		b := &node.Bundle{Name: "acr"}
		b.Add(node.ProgramRecord, path, url, digest, "Use another image.")
		return b.Encode()
	}
	serve := func(t *testing.T, failures int32) (string, *atomic.Int32) {
		t.Helper()
		const query = "sig=" + marker + `&a=[1]"\`
		requests := &atomic.Int32{}
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if requests.Add(1) <= failures || r.URL.RawQuery != query {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			_, _ = w.Write([]byte(content))
		}))
		t.Cleanup(server.Close)
		return server.URL + "/run?" + query, requests
	}

	t.Run("a missing one fails with the advice", func(t *testing.T) {
		newScratch(t, "").refuse("is missing or cannot be run. Use another image.", bundle("", ""))
	})
	t.Run("the image's own gives way only to one that the user names, and comes back", func(t *testing.T) {
		s := newScratch(t, "")
		s.write(path, "own")
		s.must(os.Chmod(s.root+path, 0o755))
		url, _ := serve(t, 0)
		s.install(bundle("", ""))
		s.equal("the program", "own", s.read(path))
		s.install(bundle(url, digest))
		s.equal("the program", content, s.read(path))
		s.install(fileBundle("/etc/a", ""))
		s.equal("the program", "own", s.read(path))
	})
	t.Run("a download is tried again, and made once", func(t *testing.T) {
		s := newScratch(t, "")
		url, requests := serve(t, 2)
		s.install(bundle(url, digest))
		s.install(bundle(url, digest))
		s.equal("the program", "-rwxr-xr-x "+content, s.files()[path])
		s.equal("requests", int32(3), requests.Load())
	})
	t.Run("a wrong checksum is refused", func(t *testing.T) {
		url, _ := serve(t, 0)
		newScratch(t, "").refuse("has the SHA-256 "+digest, bundle(url, fmt.Sprintf("%064d", 0)))
	})
	t.Run("five failures end the run", func(t *testing.T) {
		url, _ := serve(t, 5)
		newScratch(t, "").refuse("could not be downloaded", bundle(url, digest))
	})
}

func TestLoginsLeaveAKubeletRootDirOfTheNodesOwn(t *testing.T) {
	t.Parallel()
	const path = "/data/kubelet/config.json"
	b := &node.Bundle{Name: "registry"}
	b.Add(node.KubeletLoginsRecord, path, `{"auths":{"a.test":{"auth":"YTpi","latchkey":true}}}`, "^a[.]test$")
	s := newScratch(t, "")
	s.install(b.Encode())
	s.equal("the file was written", true, s.has(path))
	s.install(emptyBundle)
	s.equal("the file is left", false, s.has(path))
}

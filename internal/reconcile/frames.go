package reconcile

import (
	"io"
	"net/http"
)

// maxFrame is the least that HTTP/2 lets a peer ask for.
const maxFrame = 16 << 10

// smallFrames sends each request's body in pieces. A connection keeps a buffer as large as the largest
// frame that it has sent, and one Secret with an installer would cost every workload cluster 80 KiB for good.
type smallFrames struct{ http.RoundTripper }

func (s smallFrames) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.ContentLength > maxFrame {
		request = request.Clone(request.Context())
		request.Body = pieces{request.Body}
	}
	return s.RoundTripper.RoundTrip(request)
}

type pieces struct{ io.ReadCloser }

func (p pieces) Read(into []byte) (int, error) {
	return p.ReadCloser.Read(into[:min(len(into), maxFrame)])
}

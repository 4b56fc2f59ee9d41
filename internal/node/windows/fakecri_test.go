package windows_test

import (
	"encoding/base64"
	"net"
	"path"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// fakeCRI is the gRPC server that containerd uses, with scripted answers to three calls.
type fakeCRI struct {
	mu sync.Mutex
	// down is a containerd that runs, but whose CRI plugin did not load.
	down bool
	// stalled is a registry that never sends anything. It is set before the first call.
	stalled bool
	images  []string
	// pulls lists each attempt as the image, a space, and the login.
	pulls []string
	// refuse returns the error for an attempt, or "".
	refuse func(attempt int, login string) string
}

func (c *fakeCRI) serve(listener net.Listener) (stop func()) {
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		var request emptypb.Empty
		if err := stream.RecvMsg(&request); err != nil {
			return err
		}
		method, _ := grpc.MethodFromServerStream(stream)
		if c.stalled && path.Base(method) == "PullImage" {
			<-stream.Context().Done()
			return stream.Context().Err()
		}
		answer, err := c.call(path.Base(method), string(request.ProtoReflect().GetUnknown()))
		if err != nil {
			return err
		}
		return stream.SendMsg(wrapperspb.String(answer))
	}))
	go func() { _ = server.Serve(listener) }()
	return server.Stop
}

func (c *fakeCRI) with(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

func (c *fakeCRI) attempts() (pulls []string) {
	c.with(func() { pulls = slices.Clone(c.pulls) })
	return pulls
}

func (c *fakeCRI) call(method, request string) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	image := field(field(request, 1), 1)
	switch {
	case c.down:
		return "", status.Error(codes.Unimplemented, "unknown service runtime.v1.RuntimeService")
	case method == "ImageStatus" && !slices.Contains(c.images, image):
		return "", nil
	case method == "PullImage":
		auth := field(request, 2)
		login, err := base64.StdEncoding.DecodeString(field(auth, 3))
		if err != nil {
			return "", err
		}
		if field(auth, 1) != "" {
			login = []byte(field(auth, 1) + ":" + field(auth, 2))
		}
		c.pulls = append(c.pulls, image+" "+string(login))
		if c.refuse != nil {
			if message := c.refuse(len(c.pulls), string(login)); message != "" {
				return "", status.Error(codes.Unknown, message)
			}
		}
		c.images = append(c.images, image)
	}
	return "something", nil
}

// field reads a protobuf message whose fields are all strings or messages.
func field(message string, number protowire.Number) string {
	for rest := []byte(message); len(rest) > 0; {
		found, _, tagSize := protowire.ConsumeTag(rest)
		value, size := protowire.ConsumeString(rest[tagSize:])
		if found == number {
			return value
		}
		rest = rest[tagSize+size:]
	}
	return ""
}

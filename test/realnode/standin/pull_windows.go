package main

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"os"
	"strings"

	"github.com/Microsoft/go-winio"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// pull asks containerd for an image as the kubelet does, with the login that its config.json has for that very host.
func pull(image string) error {
	var logins struct {
		Auths map[string]*cri.AuthConfig
	}
	content, err := os.ReadFile(`C:\var\lib\kubelet\config.json`)
	if err == nil {
		err = json.Unmarshal(content, &logins)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	conn, err := grpc.NewClient("passthrough:containerd", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return winio.DialPipeContext(ctx, `\\.\pipe\containerd-containerd`)
		}))
	if err != nil {
		return err
	}
	host, _, _ := strings.Cut(image, "/")
	request := &cri.PullImageRequest{Image: &cri.ImageSpec{Image: image}, Auth: logins.Auths[host]}
	_, err = cri.NewImageServiceClient(conn).PullImage(context.Background(), request, grpc.WaitForReady(true))
	return err
}

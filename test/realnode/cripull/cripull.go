// Package cripull asks containerd for an image as the kubelet does, for the test nodes that run no kubelet.
package cripull

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Pull offers the login that the kubelet's config.json, which may be empty, has for the image's very host.
func Pull(ctx context.Context, dial func(context.Context, string) (net.Conn, error), kubeletLogins []byte, image string) error {
	var logins struct {
		Auths map[string]*cri.AuthConfig
	}
	if len(kubeletLogins) > 0 {
		if err := json.Unmarshal(kubeletLogins, &logins); err != nil {
			return err
		}
	}
	conn, err := grpc.NewClient("passthrough:containerd", grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithContextDialer(dial))
	if err != nil {
		return err
	}
	host, _, _ := strings.Cut(image, "/")
	request := &cri.PullImageRequest{Image: &cri.ImageSpec{Image: image}, Auth: logins.Auths[host]}
	_, err = cri.NewImageServiceClient(conn).PullImage(ctx, request, grpc.WaitForReady(true))
	return errors.Join(err, conn.Close())
}

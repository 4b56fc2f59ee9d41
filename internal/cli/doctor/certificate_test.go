package doctor

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"
)

func TestACertificateIsRefusedWithoutItsKeyOrShortlyBeforeItExpires(t *testing.T) {
	const host, day = "latchkey.latchkey-system.svc", 24 * time.Hour
	// This one is valid for a year, and has its CA after it.
	chain, key, err := cert.GenerateSelfSignedCertKey(host, nil, nil)
	other, _, otherErr := cert.GenerateSelfSignedCertKey(host, nil, nil)
	if err := errors.Join(err, otherErr); err != nil {
		t.Fatal(err)
	}
	for _, tc := range []struct {
		served, ca []byte
		after      time.Duration
		want       string
	}{
		{chain, chain, 0, "<nil>"},
		{chain, chain, 300 * day, "<nil>"},
		{chain, chain, 360 * day, "has not been renewed"},
		{chain, chain, 370 * day, "has expired"},
		{chain, nil, 0, "no CA"},
		{[]byte("text"), chain, 0, "not a certificate with its key"},
		{other, other, 0, "not a certificate with its key"},
	} {
		if _, err := verify(tc.served, key, tc.ca, host, time.Now().Add(tc.after)); !strings.Contains(fmt.Sprint(err), tc.want) {
			t.Errorf("after %s: got %v, want %s", tc.after, err, tc.want)
		}
	}
}

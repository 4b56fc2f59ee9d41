package wave

import (
	"encoding/json"
	"maps"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

// A label is the number that it spells. Any other is a Problem and counts as wave 0, and none is passed over.
func FuzzLabel(f *testing.F) {
	for _, seed := range []string{"0", "007", "", "-1", "+1", "1.5", "1_0", "0x10", "18446744073709551616", "last"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, label string) {
		number, ok, err := Of(&clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{v1alpha1.WaveLabel: label}}})
		spelled := label != "" && strings.TrimLeft(label, "0") == strings.TrimLeft(strconv.FormatUint(number, 10), "0")
		if ok != spelled || ok == (problem.As(err) != nil) || !ok && number != 0 {
			t.Errorf("got %d, %t and %v", number, ok, err)
		}
	})
}

// What is read of the annotation can be added to and written back.
func FuzzStandings(f *testing.F) {
	for _, seed := range []string{`{"Secret a/b":{"version":"1","standing":"Stopped"}}`, `{"a":null}`, `{"a":{"standing":1}}`, "null", "[]", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		standings := readStandings(map[string]string{standingsAnnotation: text})
		standings["new"] = standing{Version: "2"}
		encoded, err := json.Marshal(standings)
		if again := readStandings(map[string]string{standingsAnnotation: string(encoded)}); err != nil || !maps.Equal(again, standings) {
			t.Errorf("%v comes back as %v, with %v", standings, again, err)
		}
	})
}

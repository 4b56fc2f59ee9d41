package manual

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/test/programs"
)

func TestOnlyPlatformsAndTheAPINameACloudsServices(t *testing.T) {
	service, read := regexp.MustCompile(`ACR|AKS|[Kk]eystone|azurecr|acrPull`), 0
	for _, folder := range []string{"internal", "handlers", "topology"} {
		err := filepath.WalkDir(filepath.Join(programs.Root(), folder), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
				return err
			}
			text, err := os.ReadFile(path)
			if read++; service.Match(text) {
				t.Errorf("%s names %s. Ask the platform through internal/platform", path, service.Find(text))
			}
			return err
		})
		if err != nil || read == 0 {
			t.Fatalf("read %d files: %v", read, err)
		}
	}
}

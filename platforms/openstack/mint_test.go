package openstack

import (
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

func TestAnIdentityMintsOnlyWhatItsOwnerLists(t *testing.T) {
	const members, minting = "{clouds: [prod], roles: [member, reader]}", "applicationCredential: {}"
	for _, test := range []struct{ name, annotation, variable, refusal string }{
		{"the default role", members, minting, ""},
		{"as a person types it", " Clouds: [prod]\r\n roles: [' Member ']\r\n", minting, ""},
		{"no annotation", "", minting, v1alpha1.AllowMintAnnotation},
		{"a copy", members, "{}", "Set cloudConfig.applicationCredential"},
		{"another role", members, "applicationCredential: {roles: [reader, admin]}", `role "admin"`},
		{"no roles", "{clouds: [prod]}", minting, `role "member"`},
		{"another cloud", "{clouds: [test], roles: [member]}", minting, `cloud "prod"`},
		{"a value that lists nothing", "true", minting, "a value such as"},
	} {
		t.Run(test.name, func(t *testing.T) {
			objects := identityObjects(t)
			for _, o := range objects {
				if o.GetName() == "use-only" {
					o.SetAnnotations(map[string]string{v1alpha1.AllowMintAnnotation: test.annotation})
				}
			}
			c := liveCluster(t, test.variable, "{type: ClusterIdentity, name: use-only, cloudName: prod}", "{ready: true}")
			config, err := Platform{}.CloudConfig(t.Context(), c, readerOf(objects...))
			if test.refusal != "" {
				wantProblem(t, err, v1alpha1.IdentityNotSharedReason, test.refusal)
				return
			}
			if must(t, err); config.Minting == nil || len(config.Secrets)+len(config.NodeFiles) > 0 {
				t.Errorf("got %+v", config)
			}
			file, _, err := Platform{}.CloudConfigFile(t.Context(), c, nil, readerOf(objects...), false)
			if must(t, err); strings.Contains(string(file), "s3cret") {
				t.Errorf("the preview holds the source's password:\n%s", file)
			}
		})
	}
}

func TestANodeFileIsRefusedBesideMinting(t *testing.T) {
	_, err := deriveFrom(t, "{applicationCredential: {}, nodeFile: All}", cloudsWith(credential), "")
	wantProblem(t, err, v1alpha1.TopologyInvalidReason, "nodeFile", "applicationCredential")
}

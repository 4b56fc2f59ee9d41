package openstack

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	cpo "k8s.io/cloud-provider-openstack/pkg/client"
)

func TestARegionHasItsOwnValues(t *testing.T) {
	const (
		ann  = "user_id: 9a, password: pw, project_id: 5f1c"
		east = `{name: East, values: {auth: {auth_url: "https://east.example.com/v3", project_id: e1}}}`
	)
	plain := cpo.AuthOpts{AuthURL: keystoneURL, UserID: "9a", Password: "pw", TenantID: "5f1c"}
	inEast, inWest := plain, plain
	inEast.Region, inEast.AuthURL, inEast.TenantID, inWest.Region = "East", "https://east.example.com/v3", "e1", "West"
	for _, test := range []struct {
		name, variable, clouds, note string
		want                         cpo.AuthOpts
	}{
		{name: "the only one", clouds: cloudsWith(ann, "regions: ["+east+"]"), want: inEast},
		{name: "the file's choice", clouds: cloudsWith(ann, "region_name: East", "regions: [West, "+east+"]"), want: inEast},
		{name: "not another's", variable: "source: {name: clouds, region: West}", clouds: cloudsWith(ann, "region_name: East", "regions: [West, "+east+"]"), want: inWest},
		{
			name:   "a project's name hides the entry's ID",
			clouds: cloudsWith(ann+", domain_id: d1", "regions: [{name: East, values: {auth: {project_name: web}}}]"),
			want:   cpo.AuthOpts{AuthURL: keystoneURL, Region: "East", UserID: "9a", Password: "pw", TenantName: "web", TenantDomainID: "d1"},
		},
		{name: "several and no choice", clouds: cloudsWith(ann, "regions: [One, Two]"), want: plain, note: "source.region"},
		{
			name: "a login scoped to a domain", clouds: cloudsWith("username: ann, password: pw, user_domain_name: Default, domain_name: corp"),
			want: cpo.AuthOpts{AuthURL: keystoneURL, Username: "ann", Password: "pw", UserDomainName: "Default"}, note: "project",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			config, err := deriveFrom(t, test.variable, test.clouds, "")
			must(t, err)
			got, _ := readBack(t, cloudConfOf(config))
			if diff := cmp.Diff(test.want, got.Global); diff != "" {
				t.Error(diff)
			}
			if !strings.Contains(config.Note, test.note) || (test.note == "") != (config.Note == "") {
				t.Errorf("the note is %q", config.Note)
			}
		})
	}
}

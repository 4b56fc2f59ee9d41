package published

import (
	"strings"
	"testing"
)

func TestEveryTemplateFillsFromTheDefaults(t *testing.T) {
	for _, template := range []Template{
		AzureClass, AzureCluster, AKSClass, AKSCluster, AKSASOClass, AKSASOCluster,
		AzureRKE2Class, AzureRKE2Cluster, OpenStackClass, OpenStackCluster,
	} {
		text, err := Read(nil, template)
		if err != nil {
			t.Error(err)
		} else if !strings.Contains(string(text), "\nkind: Cluster") || strings.Contains(string(text), "${CLUSTER_NAME}") {
			t.Errorf("%s is not a filled class or Cluster", template.Path)
		}
	}
}

func TestValuesWinOverDefaults(t *testing.T) {
	text, err := Read(map[string]string{"CLUSTER_NAME": "mine", "OPENSTACK_CLOUD": "lab"}, OpenStackCluster)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"name: mine", "cloudName: lab", "name: dev-test-cloud-config"} {
		if !strings.Contains(string(text), want) {
			t.Errorf("%q is missing from:\n%s", want, text)
		}
	}
}

func TestAPlaceholderWithoutAValueIsAnError(t *testing.T) {
	_, err := Read(nil, Template{CAPO, "templates/cluster-template.yaml"})
	if err == nil || !strings.Contains(err.Error(), "no value for ${OPENSTACK_") {
		t.Errorf("got %v", err)
	}
}

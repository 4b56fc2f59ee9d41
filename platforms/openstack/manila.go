package openstack

import "maps"

// manilaKeys returns the login as Manila CSI reads it: one key of the Secret for each value. It refuses an empty one.
func (c *cloud) manilaKeys() map[string]string {
	password := "os-password"
	// Manila takes a password or a trust, but not both.
	if c.trustID != "" {
		password = "os-trusteePassword"
	}
	keys := map[string]string{
		"os-authURL": c.authURL, "os-region": c.region, "os-endpointType": c.endpointType, "os-certAuthority": string(c.ca),
		"os-userID": c.user.id, "os-userName": c.user.name, password: c.password,
		"os-userDomainID": c.userDomain.id, "os-userDomainName": c.userDomain.name,
		"os-projectID": c.project.id, "os-projectName": c.project.name,
		"os-projectDomainID": c.projectDomain.id, "os-projectDomainName": c.projectDomain.name,
		"os-trustID":                 c.trustID,
		"os-applicationCredentialID": c.credential.id, "os-applicationCredentialName": c.credential.name,
		"os-applicationCredentialSecret": c.credentialSecret,
	}
	if c.insecure {
		keys["os-TLSInsecure"] = "true"
	}
	maps.DeleteFunc(keys, func(_, value string) bool { return value == "" })
	return keys
}

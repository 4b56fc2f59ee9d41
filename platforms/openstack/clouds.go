package openstack

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxValue = 4096
	maxCA    = 256 << 10
)

// cloud is one entry of a clouds.yaml, reduced to one way to log in.
type cloud struct {
	name, authURL, region, endpointType string
	insecure                            bool
	ca                                  []byte
	login
	// notes are sentences without their subject, which is the cloud.
	notes []string
}

// login has a password or a credential. Each reference has an ID or a name, never both, and only a name
// comes with a domain: OpenStack's Go client refuses anything more.
type login struct {
	user, userDomain       reference
	password               string
	project, projectDomain reference
	trustID                string
	credential             reference
	credentialSecret       string
}

// reference identifies something in Keystone.
type reference struct{ id, name string }

func (r reference) isSet() bool { return r != reference{} }

func (f *fields) reference(prefixes ...string) reference {
	for _, prefix := range prefixes {
		if id := f.text(prefix + "_id"); id != "" {
			return reference{id: id}
		}
		if name := f.text(prefix + "_name"); name != "" {
			return reference{name: name}
		}
	}
	return reference{}
}

// readClouds returns the entries of a clouds.yaml by name.
func readClouds(text []byte) (mapping, error) {
	top, err := parseYAML(text)
	if err != nil {
		return nil, err
	}
	clouds := mappingOf(top["clouds"])
	if len(clouds) == 0 {
		return nil, errors.New(`it has no entry under "clouds". Store a whole clouds.yaml there`)
	}
	return clouds, nil
}

// readCloud reads one entry, for a region that may be empty. Faults in the others do not matter.
func readCloud(text []byte, name, region string) (*cloud, error) {
	clouds, err := readClouds(text)
	if err != nil {
		return nil, err
	}
	if clouds[name] == nil {
		return nil, fmt.Errorf("it has no cloud named %.64q, only %s. Correct cloudName, or rename the entry", name, listNames(clouds))
	}
	c, err := readEntry(settingsOf(clouds[name]), strings.TrimSpace(region))
	if err != nil {
		return nil, fmt.Errorf("in the cloud %.64q, %w", name, err)
	}
	c.name = name
	return c, nil
}

func listNames(clouds mapping) string {
	const most = 10
	var names []string
	for _, name := range slices.Sorted(maps.Keys(clouds))[:min(len(clouds), most)] {
		names = append(names, fmt.Sprintf("%.64q", name))
	}
	if len(clouds) > most {
		names = append(names, fmt.Sprintf("and %d more", len(clouds)-most))
	}
	return strings.Join(names, ", ")
}

func readEntry(settings mapping, region string) (*cloud, error) {
	entry := &fields{mapping: settings}
	regions := entry.regions()
	if region = cmp.Or(region, entry.text("region_name")); region == "" && len(regions) == 1 {
		region = slices.Collect(maps.Keys(regions))[0]
	}
	auth := &fields{mapping: settingsOf(settings["auth"]).under(settingsOf(regions[region]["auth"])), prefix: "auth."}
	if entry.mapping = settings.under(regions[region]); len(auth.mapping) == 0 {
		return nil, errors.New("there is no auth block. Add one with auth_url and a password or an application credential")
	}
	c := &cloud{
		authURL:      auth.text("auth_url"),
		region:       region,
		endpointType: strings.TrimSuffix(strings.ToLower(entry.text("endpoint_type", "interface")), "url"),
		insecure:     entry.says("verify", false) || entry.says("insecure", true),
	}
	var err error
	c.login, err = readLogin(entry, auth)
	// A value that could not be read also looks absent, so its own fault comes first.
	if err = cmp.Or(entry.err, auth.err, checkAuthURL(c.authURL), err); err != nil {
		return nil, err
	}
	if !slices.Contains([]string{"", "public", "internal", "admin"}, c.endpointType) {
		return nil, errors.New("interface or endpoint_type is not one that OpenStack has. Use public, internal or admin")
	}
	if region == "" && len(regions) > 1 {
		c.notes = append(c.notes, "lists several regions, and none is chosen. Unless the cloud serves them all alike, set cloudConfig.source.region.")
	}
	if c.password != "" && !c.project.isSet() && c.trustID == "" {
		c.notes = append(c.notes, "names no project, so the login works only if its user has a default project. Add project_id.")
	}
	return c, nil
}

// regions returns the values that each of an entry's regions has for itself, which may be nil.
func (f *fields) regions() map[string]mapping {
	list, regions := f.mapping["regions"], map[string]mapping{}
	for i := 0; list != nil && list.Kind == yaml.SequenceNode && i < len(list.Content); i++ {
		region := fields{mapping: settingsOf(list.Content[i]), prefix: fmt.Sprintf("regions[%d].", i)}
		if region.mapping == nil {
			region.mapping = mapping{"name": resolved(list.Content[i])}
		}
		regions[region.text("name")] = settingsOf(region.mapping["values"])
		if len(list.Content) == 1 {
			f.err = cmp.Or(f.err, region.err)
		}
	}
	return regions
}

// under lays a region's values over the entry's. One that names something in one way also hides the entry's other ways.
func (m mapping) under(region mapping) mapping {
	subject := strings.NewReplacer("tenant", "project", "_id", "", "_name", "", "username", "user", "endpoint_type", "interface", "insecure", "verify").Replace
	merged := mapping{}
	maps.Copy(merged, m)
	for key := range region {
		maps.DeleteFunc(merged, func(other string, _ *yaml.Node) bool { return region[other] == nil && subject(other) == subject(key) })
		merged[key] = region[key]
	}
	return merged
}

func checkAuthURL(address string) error {
	u, err := url.Parse(address)
	switch {
	case address == "":
		return errors.New("auth.auth_url is missing. Add Keystone's address")
	case err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(address, "?#"):
		return errors.New("auth.auth_url is not a plain web address. Write it like https://keystone.example.com:5000/v3")
	case strings.Contains(u.Path, "v2.0"):
		return errors.New("auth.auth_url names Keystone's API v2.0, which is gone. End it in /v3")
	}
	return nil
}

func readLogin(entry, auth *fields) (login, error) {
	hasPassword := auth.verbatim("password") != ""
	hasCredential := auth.reference("application_credential").isSet() || auth.verbatim("application_credential_secret") != ""
	switch kind := strings.TrimPrefix(strings.ToLower(entry.text("auth_type")), "v3"); {
	case kind == "applicationcredential":
		return readCredential(entry, auth)
	case kind == "token" || !hasPassword && !hasCredential && auth.text("token") != "":
		return login{}, errors.New("the login is a token, which would expire. Use a password or an application credential")
	case kind != "" && kind != "password":
		return login{}, errors.New("auth_type is one that the cloud controller cannot use. Use password or v3applicationcredential")
	case hasCredential && (kind == "" || !hasPassword):
		// Where the file leaves a choice, the workload cluster gets the weaker login.
		return readCredential(entry, auth)
	default:
		return readPassword(entry, auth)
	}
}

func readCredential(entry, auth *fields) (l login, err error) {
	l.credential, l.credentialSecret = auth.reference("application_credential"), auth.verbatim("application_credential_secret")
	switch {
	case !l.credential.isSet():
		return l, errors.New("auth.application_credential_id is missing. Add it, or application_credential_name and the user")
	case l.credentialSecret == "":
		return l, errors.New("auth.application_credential_secret is missing. Add it, in quotes")
	case l.credential.name != "":
		l.user, l.userDomain, err = readUser(entry, auth)
	}
	return l, err
}

func readPassword(entry, auth *fields) (l login, err error) {
	if l.password = auth.verbatim("password"); l.password == "" {
		return l, errors.New("auth.password is missing. Horizon leaves it out of its download: add it, in quotes, or use an application credential")
	}
	if l.user, l.userDomain, err = readUser(entry, auth); err != nil {
		return l, err
	}
	if l.trustID = auth.text("trust_id"); l.trustID != "" {
		return l, nil
	}
	l.project = auth.reference("project", "tenant")
	if !l.project.isSet() && auth.text("system_scope") != "" {
		return l, errors.New("auth.system_scope gives no project to work in. Replace it with project_id")
	}
	if l.project.name != "" {
		if l.projectDomain = readDomain(entry, auth, "project_domain", "user_domain"); !l.projectDomain.isSet() {
			return l, errors.New("auth.project_name comes with no domain. Add project_domain_name, or use project_id")
		}
	}
	return l, nil
}

func readUser(entry, auth *fields) (user, domain reference, err error) {
	if id := auth.text("user_id"); id != "" {
		return reference{id: id}, domain, nil
	}
	user, domain = reference{name: auth.text("username", "user_name")}, readDomain(entry, auth, "user_domain", "project_domain")
	switch {
	case !user.isSet():
		err = errors.New("auth.username is missing. Add it, or user_id")
	case !domain.isSet():
		err = errors.New(`auth.username comes with no domain. Add user_domain_name, which is often "Default"`)
	}
	return user, domain, err
}

// readDomain goes from the most specific spelling to the least. A file that names a domain only for the
// user, or only for the project, means it for both.
func readDomain(entry, auth *fields, own, other string) reference {
	return cmp.Or(
		auth.reference(own, "domain", "default_domain"),
		reference{id: cmp.Or(auth.text("default_domain"), entry.text("default_domain"))},
		auth.reference(other),
	)
}

// readCA returns the certificates in a PEM file, or nil for a blank one. It leaves out all else: a private
// key must not travel, and one certificate that Go cannot parse makes the consumers reject the file.
func readCA(text []byte) ([]byte, error) {
	if len(text) > maxCA {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d. Keep only the authorities that the cloud uses", len(text), maxCA)
	}
	var lines []string
	for line := range strings.Lines(strings.ReplaceAll(string(text), "\ufeff", "")) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	var certificates bytes.Buffer
	for block, rest := pem.Decode([]byte(strings.Join(lines, "\n"))); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil && block.Type == "CERTIFICATE" {
			certificates.Write(pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes}))
		}
	}
	if len(lines) > 0 && certificates.Len() == 0 {
		return nil, errors.New("it holds no PEM certificate. Store the certificate itself there, not its path, or remove the key")
	}
	return certificates.Bytes(), nil
}

// cloudsYAML writes a file that holds this cloud alone. It is built from the fields that were read, so
// nothing else of the source can come along.
func (c *cloud) cloudsYAML(name, caPath string) ([]byte, error) {
	kind := "v3password"
	if c.credential.isSet() {
		kind = "v3applicationcredential"
	}
	if c.ca == nil {
		caPath = ""
	}
	entry := yamlMapping("auth_type", kind, "identity_api_version", "3", "region_name", c.region, "interface", c.endpointType, "cacert", caPath)
	if c.insecure {
		entry.Content = append(entry.Content, plain("verify"), plain("false"))
	}
	entry.Content = append(entry.Content, plain("auth"), yamlMapping(
		"auth_url", c.authURL,
		"user_id", c.user.id, "username", c.user.name, "password", c.password,
		"user_domain_id", c.userDomain.id, "user_domain_name", c.userDomain.name,
		"project_id", c.project.id, "project_name", c.project.name,
		"project_domain_id", c.projectDomain.id, "project_domain_name", c.projectDomain.name,
		"trust_id", c.trustID,
		"application_credential_id", c.credential.id, "application_credential_name", c.credential.name,
		"application_credential_secret", c.credentialSecret,
	))
	return yaml.Marshal(map[string]map[string]*yaml.Node{"clouds": {name: entry}})
}

func plain(value string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: value} }

// yamlMapping takes keys and values in turn. It quotes each value, because readers disagree on what a bare one means.
func yamlMapping(pairs ...string) *yaml.Node {
	m := &yaml.Node{Kind: yaml.MappingNode}
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			m.Content = append(m.Content, plain(pair[0]), &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: pair[1]})
		}
	}
	return m
}

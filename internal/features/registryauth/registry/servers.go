package registry

import (
	"maps"
	"slices"
)

// LoginServers returns each host that has a login of its own, sorted, for a check that the login works.
// A login for a glob has no one host to ask.
func (k *Keyring) LoginServers() []Endpoint {
	table := k.containerdTable()
	var servers []Endpoint
	for _, host := range slices.Sorted(maps.Keys(table)) {
		login := table[host].login
		servers = append(servers, Endpoint{URL: origin(host).apiRoot(), Host: apiHost(host), Login: &login, CA: k.cas[host]})
	}
	return servers
}

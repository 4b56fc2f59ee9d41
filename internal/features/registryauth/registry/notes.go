package registry

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/topology"
)

// Each note takes a list of names, so that a condition stays short however many entries there are.
const (
	noteKubeletOnly  = "containerd holds one login for each exact host, so the login for %s will serve pod images only, and neither the sandbox image nor crictl."
	noteWidened      = "containerd holds one login for each exact host, so the login for %s will serve the whole host."
	noteUnused       = "Nodes do not use the login for %s. Identity tokens and the logins of mirrored registries reach only containerd, which holds one login for each exact host. Keep one entry for each such host."
	noteGlobCut      = "Nodes use the login for %s only for the hosts that registryAuth names, because the kubelet would offer it to a mirror or cannot carry it. Add an entry for each other host."
	noteTokenHidden  = "The kubelet drops identity tokens and will use a broader entry in place of %s. Use a user name and a password, or narrow the other entry."
	noteContested    = "A pull Secret holds different logins under several spellings of %s, and nodes get only one. Remove the others."
	noteMirrorLogin  = "containerd holds one login for each exact host, so the mirror %s will get another path's login. Use one login for that host."
	notePlainText    = "The mirror %s gets its password over plain HTTP. Use https."
	noteCAPort       = "The certificate authority for %s may be misspelt: the logins and mirrors name that host with another port, and ports must match."
	noteSkipped      = "The entry for %s in a pull Secret is empty, and is skipped."
	noteInsecure     = "Nodes do not verify %s, so anyone on the way can read its password. Give its CA in certificateAuthorities instead."
	noteNeedsRestart = "The login for %s reaches only containerd, so a running node cannot use it until containerd restarts. Set registryAuth.live.restartContainerd to allow that."

	noteKubeletRestart  = "A running node gets the mirror of %s only when Latchkey may restart its kubelet. If it did not boot with it, set registryAuth.live.restartContainerd, or replace it."
	noteTokenUnverified = "The identity's token for %s travels without verified TLS. Use https, and take the host out of insecureRegistries."
	noteSandboxNoLogin  = "The sandbox image on %s gets no login in a pool whose identity does not serve that host, such as the control plane. Unless anyone may pull it, give the host a login in a pull Secret, or that pool another image."
	noteRKE2Sandbox     = "On RKE2 the sandbox image cannot be pulled with the pool's identity, because containerd starts after the installer. Give its host a login in a pull Secret."
)

// notes tells the user where a node will do something else than the pull Secrets say.
func (k *Keyring) notes(p *topology.Pool) []string {
	names := map[string][]string{}
	add := func(note, name string) { names[note] = append(names[note], fmt.Sprintf("%q", name)) }

	table := k.containerdTable()
	for _, e := range k.entries {
		if note := k.entryNote(e, table); note != "" {
			add(note, e.scope.String())
		}
		if e.contested {
			add(noteContested, e.scope.String())
		}
	}
	for _, e := range k.allEndpoints() {
		if wanted, ok := firstCovering(k.entries, e.scope()); ok && wanted.login != table[e.host].login {
			add(noteMirrorLogin, e.address())
		}
		if _, ok := table[e.host]; ok && e.scheme == "http" && !isLoopback(e.host) {
			add(notePlainText, e.address())
		}
	}
	for _, name := range k.skipped {
		add(noteSkipped, name)
	}
	for _, host := range k.insecure {
		if _, ok := table[host]; ok && !isLoopback(host) {
			add(noteInsecure, host)
		}
	}
	for host := range k.cas {
		if k.namedOnlyWithOtherPort(host) {
			add(noteCAPort, host)
		}
	}
	if v := p.Variables.RegistryAuth; v.Delivery.ToRunningNodes() && (v.Live == nil || !v.Live.RestartContainerd) {
		for host, e := range table {
			if !k.servesKubelet(e) || k.isEndpoint(host) && (p.Provider == topology.RKE2 || !k.takesHeader(host, table)) {
				add(noteNeedsRestart, host)
			}
		}
	}
	return writeNotes(names)
}

func writeNotes(names map[string][]string) []string {
	var notes []string
	for _, note := range slices.Sorted(maps.Keys(names)) {
		slices.Sort(names[note])
		notes = append(notes, fmt.Sprintf(note, problem.List(slices.Compact(names[note]))))
	}
	return notes
}

func (k *Keyring) entryNote(e entry, table map[string]entry) string {
	inTable := table[e.scope.host].login == e.login
	if k.servesKubelet(e) {
		if inTable {
			return ""
		}
		return noteKubeletOnly
	}
	if e.login.IdentityToken != "" {
		if _, hidden := firstCovering(k.kubeletEntries(), e.scope); hidden {
			return noteTokenHidden
		}
	}
	switch {
	case e.scope.isGlob():
		return noteGlobCut
	case !inTable:
		return noteUnused
	case e.scope.path != "" && !k.isEndpoint(e.scope.host):
		return noteWidened
	}
	return ""
}

func (k *Keyring) namedOnlyWithOtherPort(host string) bool {
	var known []string
	for _, e := range k.entries {
		known = append(known, e.scope.host)
	}
	for _, e := range k.allEndpoints() {
		known = append(known, e.host)
	}
	name, _ := splitPort(host)
	return !slices.Contains(known, host) && slices.ContainsFunc(known, func(other string) bool {
		otherName, _ := splitPort(other)
		return otherName == name
	})
}

func isLoopback(host string) bool {
	name, _ := splitPort(host)
	address, err := netip.ParseAddr(name)
	return name == "localhost" || err == nil && address.IsLoopback()
}

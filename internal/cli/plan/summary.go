package plan

import "slices"

// Summary counts Clusters by what happens to them. One Cluster may be in several counts.
type Summary struct {
	Clusters int `json:"clusters"`
	Changed  int `json:"changed"`
	// Disrupted have a pool that is replaced or removed.
	Disrupted int `json:"disrupted"`
	// Live have running nodes that get new registry settings. On those of Restarting, a service restarts.
	Live       int `json:"live"`
	Restarting int `json:"restarting"`
}

// Changes is false for a pool that stays as it is.
func (p *Row) Changes() bool {
	return p.Effect != Untouched || len(p.InPlace) > 0 || p.Note != "" || p.Settings != nil
}

func (c *Cluster) changes() bool {
	return len(c.Variables) > 0 || c.has((*Row).Changes)
}

func (c *Cluster) has(is func(*Row) bool) bool {
	return slices.ContainsFunc(c.Pools, func(p Row) bool { return is(&p) })
}

func (p *Plan) append(c Cluster) {
	count := func(counter *int, counts bool) {
		if counts {
			*counter++
		}
	}
	p.Clusters = append(p.Clusters, c)
	p.Summary.Clusters++
	count(&p.Summary.Changed, c.changes())
	count(&p.Summary.Disrupted, c.has(func(p *Row) bool { return p.Effect == Replaced || p.Effect == Removed }))
	count(&p.Summary.Live, c.has(func(p *Row) bool { return p.Settings != nil && p.Settings.Live }))
	count(&p.Summary.Restarting, c.has(func(p *Row) bool { return p.Settings != nil && p.Settings.Restarts != "" }))
	p.Disruptive = p.Summary.Disrupted > 0
}

// KeepChanges drops the Clusters and the pools that stay as they are. The summary still counts them.
func (p *Plan) KeepChanges() {
	p.Clusters = slices.DeleteFunc(p.Clusters, func(c Cluster) bool { return !c.changes() })
	for i := range p.Clusters {
		c := &p.Clusters[i]
		c.Pools = slices.DeleteFunc(c.Pools, func(row Row) bool { return !row.Changes() })
	}
}

package revision

import (
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capi-latchkey/latchkey/internal/platform"
)

// kind is what is wrong with a revision.
type kind int

const (
	good kind = iota
	// typo is refused by the registry, wherever it is asked from.
	typo
	// nodeFault fails on nodes alone, and silencing makes them stop being ready.
	nodeFault
	silencing
)

const timeout = 15 * time.Minute

// world is a Cluster whose registry, nodes and controllers do what the real ones would.
type world struct {
	State
	now   time.Time
	pools []*worldPool
	nodes []*worldNode
	// sources are what each Secret holds now.
	sources map[string]ID
	kinds   map[ID]kind
	revoked sets.Set[ID]

	// check says that the registry check is on. The others are faults.
	check, registryDown, workloadDown bool
	gap, upgrading                    bool
	attempt, serial                   int

	// lower stands for the lower waves of a Cluster that has a wave. Each part of an ID is then an origin, and a login.
	lower func(origin string) *Wait

	// reached holds the nodes that have had each revision.
	reached map[ID]sets.Set[string]
}

type worldPool struct {
	Traits
	name, source string
	replicas     int
	gone         bool
}

type worldNode struct {
	Node
	booted ID
	hung   bool
}

// newWorld has a control plane, two Linux workers and two Windows workers, which alone are checked. All has settled.
func newWorld(live, check bool) *world {
	w := &world{
		now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), check: check,
		sources: map[string]ID{}, kinds: map[ID]kind{}, revoked: sets.New[ID](), reached: map[ID]sets.Set[string]{},
	}
	w.pools = []*worldPool{
		{name: "control-plane", source: "main", replicas: 1, Traits: Traits{Shape: "linux", Live: live}},
		{name: "linux", source: "main", replicas: 2, Traits: Traits{Shape: "linux", Live: live}},
		{name: "windows", source: "main", replicas: 2, Traits: Traits{Shape: "windows", Live: live, Checked: true}},
	}
	w.edit("main", good)
	w.settle()
	return w
}

func (w *world) edit(source string, k kind) ID {
	w.serial++
	id := ID(source + "-" + strconv.Itoa(w.serial))
	w.sources[source], w.kinds[id], w.reached[id] = id, k, sets.New[string]()
	return id
}

func (w *world) windowsPool() *worldPool {
	return w.pools[slices.IndexFunc(w.pools, func(p *worldPool) bool { return p.name == "windows" })]
}

func (w *world) current() map[string]ID {
	current := map[string]ID{}
	for _, p := range w.pools {
		if !p.gone {
			current[p.name] = w.sources[p.source]
		}
	}
	return current
}

// derive is a pass of the credentials controller.
func (w *world) derive() {
	w.Retry(strconv.Itoa(w.attempt), w.now)
	candidates := map[string]Candidate{}
	for name, id := range w.current() {
		w.Add(id, &Revision{Items: strings.Split(string(id), "+"), Logins: string(id)})
		candidates[name] = Candidate{ID: id, Content: Content{}}
		for i, part := range w.Revisions[id].Items {
			if w.lower != nil {
				candidates[name].Content[strconv.Itoa(i)] = part
			}
		}
	}
	admitted := w.Admit(candidates, w.lower)
	for _, isNew := range []bool{false, true} {
		for _, p := range w.pools {
			if record := w.Pools[p.name]; admitted[p.name] != "" && isNew == (record == nil || !record.Gone.IsZero()) {
				w.Offer(p.name, p.Traits, admitted[p.name])
			}
		}
	}
	for _, p := range w.pools {
		if p.gone && w.Pools[p.name] != nil {
			w.Remove(p.name, w.now)
		}
	}
	if w.check {
		findings := map[ID][]Finding{}
		for id, r := range w.Revisions {
			logins := []string{string(id)}
			if w.lower != nil {
				logins = r.Items
			}
			for i, login := range logins {
				f := Finding{Host: "host", Subject: "host" + strconv.Itoa(i), Question: login, Answer: platform.Accepted, Fault: "Refused."}
				if w.registryDown {
					f.Answer = platform.Unanswered
				} else if w.kinds[ID(login)] == typo || w.revoked.Has(id) {
					f.Answer = platform.Refused
				}
				findings[id] = append(findings[id], f)
			}
		}
		w.Checked(findings)
	} else {
		w.NotChecked()
	}
	w.Advance(nil, w.now)
}

func (w *world) facts() (nodes []Node) {
	for _, n := range w.nodes {
		nodes = append(nodes, n.Node)
	}
	return nodes
}

// watch is a pass of the controller that follows the nodes.
func (w *world) watch() {
	if w.workloadDown {
		w.gap = true
		return
	}
	fleet := &Fleet{Nodes: w.facts(), Gap: w.gap}
	for _, p := range w.pools {
		if !p.gone && p.replicas > 0 && p.Live && !slices.ContainsFunc(w.nodes, func(n *worldNode) bool { return n.Pool == p.name }) {
			fleet.Nodes = append(fleet.Nodes, Node{Name: "expected", Pool: p.name, OS: p.Shape, Checked: p.Checked, Silent: true})
		}
	}
	if w.upgrading {
		fleet.Rest = 10 * time.Minute
	}
	w.Advance(fleet, w.now)
	w.gap = false
}

// scale boots and removes machines until each pool has its replicas.
func (w *world) scale() {
	for _, p := range w.pools {
		have := 0
		w.nodes = slices.DeleteFunc(w.nodes, func(n *worldNode) bool {
			if n.Pool == p.name {
				have++
			}
			return n.Pool == p.name && (p.gone || have > p.replicas)
		})
		for ; !p.gone && have < p.replicas && w.Pools[p.name] != nil && w.Pools[p.name].Gone.IsZero() && !w.Pools[p.name].Withheld; have++ {
			w.serial++
			name := p.name + "-" + strconv.Itoa(w.serial)
			n := &worldNode{booted: w.Pools[p.name].Served, Node: Node{
				Name: name, UID: name, Pool: p.name, OS: p.Shape, ControlPlane: p.name == "control-plane", Checked: p.Checked, HasUpdater: p.Live, Timeout: timeout,
			}}
			w.nodes = append(w.nodes, n)
			w.install(n, n.booted)
		}
	}
}

func (w *world) install(n *worldNode, id ID) {
	n.Holds, n.Pull, n.Silent = id, NoVerdict, n.hung || w.kinds[id] == silencing
	w.reached[id].Insert(n.Name)
}

// work is one step of a node: it follows an order if it has a new one, and is otherwise probed.
func (w *world) work(n *worldNode) {
	if n.Silent || w.workloadDown {
		return
	}
	if id, canary := w.Wanted(&n.Node); n.HasUpdater {
		if id == "" && n.Trial.Revision != "" {
			id = n.booted
		}
		if n.Trial = (Trial{}); canary {
			n.Trial = Trial{Revision: id, Unchanged: id == n.booted && w.reached[id].Has(n.Name) && n.Holds == id}
		}
		if id != "" && id != n.Holds {
			w.install(n, id)
			return
		}
	}
	switch n.Probed = w.now; {
	case !n.Checked, w.registryDown:
		n.Pull = NoVerdict
	case w.kinds[n.Holds] == typo, w.revoked.Has(n.Holds):
		n.Pull = WrongLogin
	case w.kinds[n.Holds] == nodeFault:
		n.Pull = PullDenied
	default:
		n.Pull = Pulled
	}
}

func (w *world) remove(n *worldNode) {
	w.nodes = slices.DeleteFunc(w.nodes, func(other *worldNode) bool { return other == n })
}

// step lets a minute pass in which everything does its part.
func (w *world) step() {
	w.now = w.now.Add(time.Minute)
	w.derive()
	w.scale()
	w.watch()
	for _, n := range w.nodes {
		w.work(n)
	}
	w.watch()
}

func (w *world) settle() {
	for range 8 {
		w.step()
	}
}

// restart keeps only what is stored.
func (w *world) restart() {
	stored, err := json.Marshal(&w.State)
	w.State, w.gap = State{}, true
	if err := errors.Join(err, json.Unmarshal(stored, &w.State)); err != nil {
		panic(err)
	}
}

func (w *world) canary() *worldNode {
	for _, n := range w.nodes {
		if _, canary := w.Wanted(&n.Node); canary {
			return n
		}
	}
	return nil
}

func (w *world) holders(id ID) (count int) {
	for _, n := range w.nodes {
		if n.Holds == id {
			count++
		}
	}
	return count
}

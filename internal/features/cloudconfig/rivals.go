package cloudconfig

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/clock"

	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

const (
	maxRepairs   = 3
	repairWindow = 10 * time.Minute
)

// repairLog rations repairs, so that Latchkey and another controller do not overwrite each other in a
// loop. It is kept in memory: a restart costs a few more writes at worst.
type repairLog struct {
	clock   clock.PassiveClock
	repairs *cache.Expiring
}

func newRepairLog(c clock.PassiveClock) *repairLog {
	return &repairLog{clock: c, repairs: cache.NewExpiring()}
}

func (l *repairLog) recent(subject string) []time.Time {
	stored, _ := l.repairs.Get(subject)
	times, _ := stored.([]time.Time)
	return slices.DeleteFunc(slices.Clone(times), func(t time.Time) bool { return l.clock.Since(t) >= repairWindow })
}

func (l *repairLog) exhausted(subject string) bool { return len(l.recent(subject)) >= maxRepairs }

func (l *repairLog) add(subject string) {
	l.repairs.Set(subject, append(l.recent(subject), l.clock.Now()), repairWindow)
}

// describeRival says what was done to a Secret, and by whom if its managed fields tell.
func describeRival(secret *corev1.Secret) string {
	if secret.ResourceVersion == "" {
		return "deleted"
	}
	what, latest := "changed", time.Time{}
	for _, entry := range secret.ManagedFields {
		if entry.Manager != reconcile.ManagedByValue && entry.Time != nil && !entry.Time.Time.Before(latest) {
			what, latest = fmt.Sprintf("changed, probably by %.64q", entry.Manager), entry.Time.Time
		}
	}
	return what
}

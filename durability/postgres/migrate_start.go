package postgres

import (
	"context"
	"sync"
	"time"

	"github.com/gulobus/gulo/durability"
)

// upgradePatience is how long a start waits for migrations that it can do without.
// An index's build waits for every older transaction, so a backup can hold it up for hours.
const upgradePatience = 10 * time.Second

// upgradeAtStart applies the part's later migrations, and leaves those that take long to the background.
// If one of them fails there, it stays pending until the next start.
func (s *Store) upgradeAtStart(ctx context.Context, part durability.Part) error {
	patience := upgradePatience
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/3)
	}
	finished := s.upgrades.start(func(ctx context.Context) error { return s.migrateTo(ctx, part, migrations.Latest(part)) })
	select {
	case err := <-finished:
		if mayNotMigrate(err) {
			return nil
		}
		return err
	case <-time.After(patience):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func mayNotMigrate(err error) bool {
	refusal := rejected(err)
	return refusal != nil && (refusal.Code == codeInsufficientPrivilege || refusal.Code == codeReadOnly)
}

// upgrades are migrations that may outlast the start that began them. The zero value has none.
type upgrades struct {
	mu      sync.Mutex
	cancels []context.CancelFunc
	running sync.WaitGroup
}

func (u *upgrades) start(upgrade func(context.Context) error) <-chan error {
	u.mu.Lock()
	defer u.mu.Unlock()
	ctx, cancel := context.WithCancel(context.Background())
	u.cancels = append(u.cancels, cancel)
	finished := make(chan error, 1)
	u.running.Go(func() { finished <- upgrade(ctx) })
	return finished
}

func (u *upgrades) stop() {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, cancel := range u.cancels {
		cancel()
	}
	u.running.Wait()
}

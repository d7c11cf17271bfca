package servers

import (
	"context"
	"errors"
	"os"
	"path/filepath"
)

// PostgresPair is a primary and its synchronous standby. Stop the standby to make
// commits wait, and start it to let them go on. It is not safe for concurrent use.
type PostgresPair struct {
	// Primary and Standby change places in a switchover.
	Primary, Standby *Postgres
	url              string
}

// StartPostgresPair starts both servers with [StartPostgres]'s settings, and waits until commits are synchronous.
func StartPostgresPair(ctx context.Context, settings ...string) (*PostgresPair, error) {
	primary, err := StartPostgres(ctx, settings...)
	if err != nil {
		return nil, err
	}
	pair := &PostgresPair{Primary: primary, Standby: newPostgres(filepath.Dir(primary.program), settings)}
	err = pair.Standby.makeDir()
	if err == nil {
		err = pair.copyPrimary(ctx)
	}
	if err == nil {
		err = pair.Standby.launchOnFreePort(ctx, nil)
	}
	if err == nil {
		err = pair.synchronize(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, pair.Close())
	}
	pair.url = "postgres://postgres@" + primary.Addr() + "," + pair.Standby.Addr() + "/postgres?sslmode=disable"
	return pair, nil
}

// URL returns the superuser's connection string, with both hosts. The first primary always comes first.
func (p *PostgresPair) URL() string { return p.url }

// Switchover makes the primary read-only and promotes the standby. The old primary
// stays up with its sessions, and acknowledges no more commits, since it has lost
// its standby. The new one has no standby until [PostgresPair.Rejoin].
func (p *PostgresPair) Switchover(ctx context.Context) error {
	err := p.Primary.SetReadOnly(ctx, true)
	if err == nil {
		err = p.Standby.Set(ctx, "synchronous_standby_names", "")
	}
	if err == nil {
		err = p.Standby.await(ctx, `SELECT NOT pg_is_in_recovery() OR pg_promote()`, "t")
	}
	if err == nil {
		p.Primary, p.Standby = p.Standby, p.Primary
	}
	return err
}

// StopReplication cuts the standby off and leaves it running, so commits wait and it
// falls behind. Only a [PostgresPair.Switchover] and its Rejoin undo that.
func (p *PostgresPair) StopReplication(ctx context.Context) error {
	err := p.Standby.Set(ctx, "primary_conninfo", "")
	if err != nil {
		return err
	}
	return p.Standby.await(ctx, `SELECT count(*) FROM pg_stat_wal_receiver`, "0")
}

// CancelWaitingCommits cancels the waits for the standby of the sessions with an application_name.
func (p *PostgresPair) CancelWaitingCommits(ctx context.Context, application string) error {
	_, err := p.Primary.query(ctx, `SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND application_name = '`+application+`'`)
	return err
}

// Rejoin rebuilds the old primary as the new one's synchronous standby, on the same port.
func (p *PostgresPair) Rejoin(ctx context.Context) error {
	p.Standby.StopImmediate()
	err := os.RemoveAll(filepath.Join(p.Standby.dir, "data"))
	if err == nil {
		err = p.copyPrimary(ctx)
	}
	if err == nil {
		err = p.Standby.Start(ctx)
	}
	if err == nil {
		err = p.synchronize(ctx)
	}
	return err
}

// Close ends both servers and removes their data.
func (p *PostgresPair) Close() error { return errors.Join(p.Standby.Close(), p.Primary.Close()) }

func (p *PostgresPair) copyPrimary(ctx context.Context) error {
	return p.Standby.runTool(ctx, "pg_basebackup", "-D", "data", "-d", p.Primary.URL(), "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
}

func (p *PostgresPair) synchronize(ctx context.Context) error {
	err := p.Primary.await(ctx, `SELECT state FROM pg_stat_replication`, "streaming")
	if err == nil {
		err = p.Primary.Set(ctx, "synchronous_standby_names", "*")
	}
	if err != nil {
		return err
	}
	return p.Primary.await(ctx, `SELECT sync_state FROM pg_stat_replication`, "sync")
}

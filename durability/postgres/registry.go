package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/durability"
)

// registryVersion is the version of the envelopes' part that brought the registry and bookmarks.
const registryVersion = 2

const (
	raiseRevision = `
		INSERT INTO {schema}.registry_revision AS r (id, revision) VALUES (1, 1)
		ON CONFLICT (id) DO UPDATE SET revision = r.revision + 1`
	selectRevision = `SELECT coalesce((SELECT revision FROM {schema}.registry_revision WHERE id = 1), 0)`
)

var _ durability.Registry = (*Store)(nil)

// inRegistry commits the statements that add queues, if the schema has the tables of registryVersion.
func (s *Store) inRegistry(ctx context.Context, add func(*roundTrip)) error {
	err := s.needMigration(ctx, durability.Envelopes, registryVersion)
	if err != nil {
		return err
	}
	t := s.newRoundTrip(forEnvelopes)
	add(t)
	return needGrants(t.commit(ctx))
}

// needGrants takes tables that the role may not use for tables that are not there yet,
// since a grant ON ALL TABLES leaves out those that a later migration adds.
func needGrants(err error) error {
	if refusal := rejected(err); refusal != nil && refusal.Code == codeInsufficientPrivilege {
		return fmt.Errorf("%w: grant this role the use of the tables that the last migration added: %w", durability.ErrNeedsMigration, err)
	}
	return err
}

// RegisterInstance implements durability.Registry.
func (s *Store) RegisterInstance(ctx context.Context, instance durability.Instance, manifest []byte) error {
	return s.inRegistry(ctx, func(t *roundTrip) {
		t.add(raiseRevision)
		t.add(`INSERT INTO {schema}.instance_manifests (id, manifest) VALUES ($1, $2) ON CONFLICT DO NOTHING`, instance.ManifestID, manifest)
		t.add(`
			INSERT INTO {schema}.instances (id, host, build, manifest_id, heartbeat_interval, started_at, seen_at, stopped)
			VALUES ($1, $2, $3, $4, $5, statement_timestamp(), statement_timestamp(), false)
			ON CONFLICT (id) DO UPDATE SET manifest_id = excluded.manifest_id, seen_at = excluded.seen_at, stopped = false`,
			instance.ID, s.storable.description(instance.Host), s.storable.description(instance.Build),
			instance.ManifestID, instance.HeartbeatInterval.Microseconds())
	})
}

// Heartbeat implements durability.Registry.
func (s *Store) Heartbeat(ctx context.Context, id string) (found bool, err error) {
	var changed int
	err = s.inRegistry(ctx, func(t *roundTrip) {
		t.add(`UPDATE {schema}.instances SET seen_at = statement_timestamp() WHERE id = $1 AND NOT stopped`, id).Exec(countInto(&changed))
	})
	return err == nil && changed == 1, err
}

// StopInstance implements durability.Registry.
func (s *Store) StopInstance(ctx context.Context, id string) error {
	return s.inRegistry(ctx, func(t *roundTrip) {
		t.add(raiseRevision)
		t.add(`UPDATE {schema}.instances SET seen_at = statement_timestamp(), stopped = true WHERE id = $1`, id)
	})
}

// RegistryRevision implements durability.Registry, with one statement.
func (s *Store) RegistryRevision(ctx context.Context) (revision int64, err error) {
	err = s.needMigration(ctx, durability.Envelopes, registryVersion)
	if err == nil {
		err = s.own.QueryRow(ctx, s.sql(selectRevision)).Scan(&revision)
	}
	return revision, needGrants(err)
}

// Roster implements durability.Registry.
func (s *Store) Roster(ctx context.Context) (durability.Roster, error) {
	roster := durability.Roster{Forgotten: map[string]time.Time{}}
	err := s.inRegistry(ctx, func(t *roundTrip) {
		t.add(selectRevision + `, statement_timestamp()`).QueryRow(func(row pgx.Row) error { return row.Scan(&roster.Revision, &roster.Now) })
		t.add(`
			SELECT id, host, build, manifest_id, heartbeat_interval, started_at, seen_at, stopped
			FROM {schema}.instances ORDER BY started_at, id COLLATE "C"`).Query(collectInto(&roster.Instances, scanInstance))
		t.add(`SELECT queue FROM {schema}.paused_queues ORDER BY queue COLLATE "C"`).
			Query(collectInto(&roster.Paused, func(rows pgx.Rows, queue *string) error { return rows.Scan(queue) }))
		t.add(`SELECT operation, forgotten_at FROM {schema}.forgotten_handlers`).Query(func(rows pgx.Rows) error {
			var (
				operation string
				at        time.Time
			)
			_, err := pgx.ForEachRow(rows, []any{&operation, &at}, func() error {
				roster.Forgotten[operation] = at
				return nil
			})
			return err
		})
	})
	if err != nil {
		return durability.Roster{}, err
	}
	return roster, nil
}

func scanInstance(rows pgx.Rows, i *durability.Instance) error {
	var interval int64
	err := rows.Scan(&i.ID, &i.Host, &i.Build, &i.ManifestID, &interval, &i.StartedAt, &i.SeenAt, &i.Stopped)
	i.HeartbeatInterval = time.Duration(interval) * time.Microsecond
	return err
}

// InstanceManifest implements durability.Registry.
func (s *Store) InstanceManifest(ctx context.Context, manifestID string) (manifest []byte, err error) {
	err = s.inRegistry(ctx, func(t *roundTrip) {
		t.add(`SELECT (SELECT manifest FROM {schema}.instance_manifests WHERE id = $1)`, manifestID).
			QueryRow(func(row pgx.Row) error { return row.Scan(&manifest) })
	})
	if err != nil {
		return nil, err
	}
	return manifest, nil
}

// ForgetInstances implements durability.Registry.
func (s *Store) ForgetInstances(ctx context.Context, ids []string, seenBefore time.Time) (forgotten int, err error) {
	err = s.inRegistry(ctx, func(t *roundTrip) {
		t.add(raiseRevision)
		t.add(`DELETE FROM {schema}.instances WHERE id = ANY ($1::text[]) AND seen_at < $2`, ids, seenBefore).Exec(countInto(&forgotten))
		t.add(`DELETE FROM {schema}.instance_manifests WHERE id NOT IN (SELECT manifest_id FROM {schema}.instances)`)
		t.add(`DELETE FROM {schema}.forgotten_handlers WHERE forgotten_at < ALL (SELECT seen_at FROM {schema}.instances)`)
	})
	if err != nil {
		return 0, err
	}
	return forgotten, nil
}

// ForgetHandler implements durability.Registry.
func (s *Store) ForgetHandler(ctx context.Context, operation string) error {
	return s.inRegistry(ctx, func(t *roundTrip) {
		t.add(raiseRevision)
		t.add(`
			INSERT INTO {schema}.forgotten_handlers (operation, forgotten_at) VALUES ($1, statement_timestamp())
			ON CONFLICT (operation) DO UPDATE SET forgotten_at = excluded.forgotten_at`, operation)
	})
}

var _ durability.QueuePauser = (*Store)(nil)

// SetQueuePaused implements durability.QueuePauser.
func (s *Store) SetQueuePaused(ctx context.Context, queue string, paused bool) error {
	statement := `DELETE FROM {schema}.paused_queues WHERE queue = $1`
	if paused {
		statement = `INSERT INTO {schema}.paused_queues VALUES ($1) ON CONFLICT DO NOTHING`
	}
	return s.inRegistry(ctx, func(t *roundTrip) {
		t.add(raiseRevision)
		t.add(statement, queue)
	})
}

package sqlite

import (
	"context"
	"database/sql"
	"time"

	"github.com/gulobus/gulo/durability"
)

// registryVersion is the version of the envelopes' part that brought the registry and bookmarks.
const registryVersion = 2

var _ durability.Registry = (*Store)(nil)

func (s *Store) needRegistry(ctx context.Context) error {
	return s.needMigration(ctx, durability.Envelopes, registryVersion)
}

// reviseRegistry commits a change with a new revision.
func (s *Store) reviseRegistry(ctx context.Context, change func(session) error) error {
	err := s.needRegistry(ctx)
	if err != nil {
		return err
	}
	return s.writer.write(ctx, func(w session) error {
		_, err := w.exec(ctx, `INSERT INTO gulo_registry_revision (id, revision) VALUES (1, 1) ON CONFLICT DO UPDATE SET revision = revision + 1`)
		if err != nil {
			return err
		}
		return change(w)
	})
}

// RegisterInstance implements durability.Registry.
func (s *Store) RegisterInstance(ctx context.Context, instance durability.Instance, manifest []byte) error {
	return s.reviseRegistry(ctx, func(w session) error {
		_, err := w.exec(ctx, `INSERT INTO gulo_instance_manifests (id, manifest) VALUES (?, ?) ON CONFLICT DO NOTHING`, instance.ManifestID, manifest)
		if err != nil {
			return err
		}
		_, err = w.exec(ctx, `
			INSERT INTO gulo_instances (id, host, build, manifest_id, heartbeat_interval, started_at, seen_at, stopped)
			VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6, 0)
			ON CONFLICT DO UPDATE SET manifest_id = excluded.manifest_id, seen_at = excluded.seen_at, stopped = 0`,
			instance.ID, instance.Host, instance.Build, instance.ManifestID, instance.HeartbeatInterval.Microseconds(), now())
		return err
	})
}

// Heartbeat implements durability.Registry.
func (s *Store) Heartbeat(ctx context.Context, id string) (found bool, err error) {
	err = s.needRegistry(ctx)
	if err != nil {
		return false, err
	}
	var changed int
	err = s.writer.write(ctx, func(w session) (err error) { // the time is taken after the wait for the lock
		changed, err = w.exec(ctx, `UPDATE gulo_instances SET seen_at = ? WHERE id = ? AND NOT stopped`, now(), id)
		return err
	})
	return err == nil && changed == 1, err
}

// StopInstance implements durability.Registry.
func (s *Store) StopInstance(ctx context.Context, id string) error {
	return s.reviseRegistry(ctx, func(w session) error {
		_, err := w.exec(ctx, `UPDATE gulo_instances SET seen_at = ?, stopped = 1 WHERE id = ?`, now(), id)
		return err
	})
}

// RegistryRevision implements durability.Registry.
func (s *Store) RegistryRevision(ctx context.Context) (revision int64, err error) {
	err = s.needRegistry(ctx)
	if err == nil {
		err = s.reader.row(ctx, `SELECT coalesce(max(revision), 0) FROM gulo_registry_revision`, nil, &revision)
	}
	return revision, err
}

// Roster implements durability.Registry.
func (s *Store) Roster(ctx context.Context) (durability.Roster, error) {
	revision, err := s.RegistryRevision(ctx)
	if err != nil {
		return durability.Roster{}, err
	}
	roster := durability.Roster{Now: time.UnixMicro(now()), Revision: revision, Forgotten: map[string]time.Time{}}
	roster.Instances, err = collect(ctx, s.reader, scanInstance, `
		SELECT id, host, build, manifest_id, heartbeat_interval, started_at, seen_at, stopped FROM gulo_instances ORDER BY started_at, id`)
	if err != nil {
		return durability.Roster{}, err
	}
	roster.Paused, err = collect(ctx, s.reader, scanOne[string], `SELECT queue FROM gulo_paused_queues ORDER BY queue`)
	if err != nil {
		return durability.Roster{}, err
	}
	_, err = collect(ctx, s.reader, func(rows *sql.Rows, operation *string) error {
		var at int64
		err := rows.Scan(operation, &at)
		roster.Forgotten[*operation] = time.UnixMicro(at)
		return err
	}, `SELECT operation, forgotten_at FROM gulo_forgotten_handlers`)
	if err != nil {
		return durability.Roster{}, err
	}
	return roster, nil
}

func scanInstance(rows *sql.Rows, i *durability.Instance) error {
	var interval, started, seen int64
	err := rows.Scan(&i.ID, &i.Host, &i.Build, &i.ManifestID, &interval, &started, &seen, &i.Stopped)
	i.HeartbeatInterval, i.StartedAt, i.SeenAt = time.Duration(interval)*time.Microsecond, time.UnixMicro(started), time.UnixMicro(seen)
	return err
}

// InstanceManifest implements durability.Registry.
func (s *Store) InstanceManifest(ctx context.Context, manifestID string) (manifest []byte, err error) {
	err = s.needRegistry(ctx)
	if err == nil {
		err = s.reader.row(ctx, `SELECT (SELECT manifest FROM gulo_instance_manifests WHERE id = ?)`, []any{manifestID}, &manifest)
	}
	return manifest, err
}

// ForgetInstances implements durability.Registry.
func (s *Store) ForgetInstances(ctx context.Context, ids []string, seenBefore time.Time) (forgotten int, err error) {
	err = s.reviseRegistry(ctx, func(w session) error {
		for _, id := range ids {
			deleted, err := w.exec(ctx, `DELETE FROM gulo_instances WHERE id = ? AND seen_at < ?`, id, seenBefore.UnixMicro())
			if err != nil {
				return err
			}
			forgotten += deleted
		}
		_, err := w.exec(ctx, `DELETE FROM gulo_instance_manifests WHERE id NOT IN (SELECT manifest_id FROM gulo_instances)`)
		if err != nil {
			return err
		}
		_, err = w.exec(ctx, `DELETE FROM gulo_forgotten_handlers WHERE NOT EXISTS (SELECT 1 FROM gulo_instances WHERE seen_at <= forgotten_at)`)
		return err
	})
	if err != nil {
		return 0, err
	}
	return forgotten, nil
}

// ForgetHandler implements durability.Registry.
func (s *Store) ForgetHandler(ctx context.Context, operation string) error {
	return s.reviseRegistry(ctx, func(w session) error {
		_, err := w.exec(ctx, `INSERT OR REPLACE INTO gulo_forgotten_handlers (operation, forgotten_at) VALUES (?, ?)`, operation, now())
		return err
	})
}

var _ durability.QueuePauser = (*Store)(nil)

// SetQueuePaused implements durability.QueuePauser.
func (s *Store) SetQueuePaused(ctx context.Context, queue string, paused bool) error {
	statement := `DELETE FROM gulo_paused_queues WHERE queue = ?`
	if paused {
		statement = `INSERT OR IGNORE INTO gulo_paused_queues VALUES (?)`
	}
	return s.reviseRegistry(ctx, func(w session) error {
		_, err := w.exec(ctx, statement, queue)
		return err
	})
}

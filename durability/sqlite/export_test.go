package sqlite

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"
	engine "modernc.org/sqlite"
)

// PagesRead returns how many pages the idle store's statements have visited since the last call, cached or not.
func PagesRead(t *testing.T, s *Store) (pages int) {
	for _, db := range []*sql.DB{s.reader.pool.db, s.claimReader.pool.db, s.writer.pool.db} {
		for _, conn := range takeConnections(t, db, db.Stats().Idle) {
			require.NoError(t, conn.Raw(func(raw any) error {
				status, ok := raw.(engine.DBStatus)
				require.True(t, ok)
				for _, counter := range []engine.DBStatusOp{engine.DBStatusCacheHit, engine.DBStatusCacheMiss} {
					count, _, err := status.Status(counter, true)
					require.NoError(t, err)
					pages += count
				}
				return nil
			}))
			require.NoError(t, conn.Close())
		}
	}
	return pages
}

// OccupyPollers takes every connection on which queues are polled, until the test ends.
func OccupyPollers(t *testing.T, s *Store) {
	for _, conn := range takeConnections(t, s.reader.pool.db, readers) {
		t.Cleanup(func() { _ = conn.Close() })
	}
}

func takeConnections(t *testing.T, db *sql.DB, count int) (conns []*sql.Conn) {
	for range count {
		conn, err := db.Conn(t.Context())
		require.NoError(t, err)
		conns = append(conns, conn)
	}
	return conns
}

// MakeWriterReadOnly leaves the writer's connections as a file that lost its rights for a while does.
func MakeWriterReadOnly(t *testing.T, s *Store) {
	require.NoError(t, s.writer.lock.acquire(t.Context()))
	defer s.writer.lock.release()
	for _, conn := range takeConnections(t, s.writer.pool.db, writerConnections) {
		_, err := conn.ExecContext(t.Context(), `PRAGMA query_only = ON`)
		require.NoError(t, err)
		require.NoError(t, conn.Close())
	}
}

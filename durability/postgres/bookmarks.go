package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/gulobus/gulo/durability"
)

var _ durability.Bookmarks = (*Store)(nil)

// SaveBookmark implements durability.Bookmarks.
func (s *Store) SaveBookmark(ctx context.Context, name string, position []byte) error {
	return s.inRegistry(ctx, func(t *roundTrip) {
		t.add(`INSERT INTO {schema}.bookmarks (name, position) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET position = excluded.position`, name, position)
	})
}

// Bookmark implements durability.Bookmarks.
func (s *Store) Bookmark(ctx context.Context, name string) (position []byte, err error) {
	err = s.inRegistry(ctx, func(t *roundTrip) {
		t.add(`SELECT (SELECT position FROM {schema}.bookmarks WHERE name = $1)`, name).QueryRow(func(row pgx.Row) error { return row.Scan(&position) })
	})
	if err != nil {
		return nil, err
	}
	return position, nil
}

package sqlite

import (
	"context"

	"github.com/gulobus/gulo/durability"
)

var _ durability.Bookmarks = (*Store)(nil)

// SaveBookmark implements durability.Bookmarks.
func (s *Store) SaveBookmark(ctx context.Context, name string, position []byte) error {
	err := s.needRegistry(ctx)
	if err == nil {
		_, err = s.writer.exec(ctx, `INSERT OR REPLACE INTO gulo_bookmarks (name, position) VALUES (?, ?)`, name, position)
	}
	return err
}

// Bookmark implements durability.Bookmarks.
func (s *Store) Bookmark(ctx context.Context, name string) (position []byte, err error) {
	err = s.needRegistry(ctx)
	if err == nil {
		err = s.reader.row(ctx, `SELECT (SELECT position FROM gulo_bookmarks WHERE name = ?)`, []any{name}, &position)
	}
	return position, err
}

package durability

import "context"

// Bookmarks is a [Store] that remembers how far a broker's listener has read, so
// that a consumer which is created again does not start over. Without it, only a
// running instance remembers. Both methods wrap [ErrNeedsMigration] on a schema that is too old.
type Bookmarks interface {
	// SaveBookmark keeps a position, in the listener's own form, in place of any earlier one of that name.
	SaveBookmark(ctx context.Context, name string, position []byte) error
	// Bookmark returns the position that was saved last, or nil.
	Bookmark(ctx context.Context, name string) ([]byte, error)
}

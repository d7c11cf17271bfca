package measure

import (
	"context"
	"fmt"

	"github.com/gulobus/gulo/bench/internal/rig"
)

// Rows reads the text of each row that a system's handler has written. It is nil if the handler writes none.
type Rows func(context.Context) ([]string, error)

// match fails unless there is one row for each text that was sent.
func (read Rows) match(ctx context.Context, sent *rig.Tally) error {
	if read == nil {
		return nil
	}
	texts, err := read(ctx)
	if err != nil {
		return err
	}
	var written rig.Tally
	for _, text := range texts {
		written.Add(text)
	}
	if err := written.Match(sent); err != nil {
		return fmt.Errorf("the rows in the database: %w", err)
	}
	return nil
}

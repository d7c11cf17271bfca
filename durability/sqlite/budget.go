package sqlite

import (
	"context"
	"database/sql"
)

const (
	// writeBudget bounds the bytes of rows that housekeeping changes before it lets other writers in.
	writeBudget = 8 << 20
	// replyBudget bounds the bytes of stored replies that one batch of claims reads.
	replyBudget = 16 << 20
)

// sizedRow is a row's id, and the size of its envelope or reply.
type sizedRow struct {
	id   int64
	size int
}

func scanSizedRow(rows *sql.Rows, row *sizedRow) error { return rows.Scan(&row.id, &row.size) }

// changeEach calls change for each row, in as many commits as writeBudget asks
// for. It returns the sum of what change returned, of the commits that succeeded.
func (w *writer) changeEach(ctx context.Context, rows []sizedRow, change func(s session, id int64) (int, error)) (total int, err error) {
	for len(rows) > 0 {
		count, size := 1, rows[0].size
		for ; count < len(rows) && size+rows[count].size <= writeBudget; count++ {
			size += rows[count].size
		}
		changed := 0
		err := w.write(ctx, func(s session) error {
			for _, row := range rows[:count] {
				n, err := change(s, row.id)
				if err != nil {
					return err
				}
				changed += n
			}
			return nil
		})
		if err != nil {
			return total, err
		}
		total, rows = total+changed, rows[count:]
	}
	return total, nil
}

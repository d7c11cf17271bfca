package ambient

import "context"

// BeforeStatement tells the run that ctx belongs to, if any, that a statement is
// about to go to its transaction. After an error the statement must not be sent.
// This is how the bus learns that a savepoint holds another handler's writes.
func BeforeStatement(ctx context.Context) error {
	if run, ok := ctx.Value(HandlingKey{}).(interface{ BeforeStatement() error }); ok {
		return run.BeforeStatement()
	}
	return nil
}

package postgres

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gulobus/gulo/durability"
)

// groupTrip is one try at committing a group, on a connection of the handlers' pool.
//
// It does not use pgx.Batch, which would prepare statements with no limit on
// their wait for a locked table, close the connection over one argument that it
// cannot encode without saying whose, and forget every statement after any error.
type groupTrip struct {
	store   *Store
	conn    *pgx.Conn
	members []member
	// takesTurn makes it wait for the other groups that do.
	takesTurn bool

	steps   []step
	entries []durability.Entry
	// server is for confirmCommit.
	server string
	// columns holds the steps' encoded parameters, of which the steps so far have taken usedParams.
	columns    *bulk
	usedParams int
	formats    []int16
}

// step is one statement of a trip.
type step struct {
	kind stepKind
	// member is the place of the call that it belongs to, or that it comes before.
	member int
	sql    string
	args   []any
	// eachRow, if set, gets its result as text.
	eachRow func(row [][]byte)

	// description is nil where the pool's mode sends statements undescribed.
	description *pgconn.StatementDescription
	params      [][]byte
	formats     []int16
}

type stepKind uint8

const (
	settingUp stepKind = iota
	// preparing stands in a refusal for any step whose text the server would not prepare.
	preparing
	running
	checkingTime
	sealing
)

// groupRefusal is a failure that proves that nothing of a trip was committed.
type groupRefusal struct {
	step step
	// code is the SQLSTATE, or empty if the step's arguments could not be encoded.
	code string
}

func (t *groupTrip) add(s step) { t.steps = append(t.steps, s) }

// commit returns neither a refusal nor an error if the group has committed. After an error, the outcome is unknown.
func (t *groupTrip) commit(ctx context.Context) (*groupRefusal, error) {
	t.columns, t.steps = t.store.newBulk(), make([]step, 0, len(t.members)+len(t.members)/8+8)
	defer t.columns.recycle()
	t.plan()
	refusal, err := t.describe(ctx)
	if refusal == nil && err == nil {
		refusal = t.encode()
	}
	if refusal == nil && err == nil {
		refusal, err = t.send(ctx)
	}
	if refusal != nil || err != nil {
		return refusal, err
	}
	err = t.store.confirmCommit(ctx, t.conn.PgConn(), t.server)
	if err == nil {
		t.store.announcer.announceEntries(t.entries)
	}
	return nil, err
}

func (t *groupTrip) leftUsable() bool {
	return !t.conn.IsClosed() && t.conn.PgConn().TxStatus() == statusIdle
}

// encode runs users' encoders away from their calls. One that fails or panics does so again when its call commits alone.
func (t *groupTrip) encode() (refusal *groupRefusal) {
	var current *step
	defer func() {
		if recover() != nil {
			refusal = &groupRefusal{step: *current}
		}
	}()
	var builder pgx.ExtendedQueryBuilder
	b := t.columns
	for i := range t.steps {
		current = &t.steps[i]
		if len(current.args) == 0 {
			continue
		}
		err := builder.Build(t.conn.TypeMap(), current.description, current.args)
		if err != nil {
			return &groupRefusal{step: *current}
		}
		firstParam, firstFormat := len(b.params), len(t.formats)
		for _, value := range builder.ParamValues {
			if value == nil {
				b.addParam(nil)
			} else {
				b.addParam(append(b.buffer, value...))
			}
		}
		t.formats = append(t.formats, builder.ParamFormats...)
		current.params, current.formats = b.params[firstParam:], t.formats[firstFormat:]
	}
	return nil
}

func (t *groupTrip) send(ctx context.Context) (*groupRefusal, error) {
	_ = takeWarning(t.conn.PgConn()) // it is about an earlier transaction
	pipeline := t.conn.PgConn().StartPipeline(ctx)
	for i := range t.steps {
		switch s := &t.steps[i]; {
		case s.description == nil:
			pipeline.SendQueryParams(s.sql, s.params, nil, s.formats, nil)
		case s.description.Name == "":
			pipeline.SendQueryParams(s.sql, s.params, s.description.ParamOIDs, s.formats, nil)
		default:
			pipeline.SendQueryStatement(s.description, s.params, s.formats, nil)
		}
	}
	err := pipeline.Sync()
	answered := 0
	for err == nil && answered < len(t.steps) {
		err = bulkStatement{eachRow: t.steps[answered].eachRow}.read(pipeline)
		if err == nil {
			answered++
		}
	}
	closeErr := pipeline.Close()
	if err == nil || closeErr != nil || !t.provesRollback(err) {
		return nil, cmp.Or(err, closeErr)
	}
	t.rollBack(ctx, t.steps[answered], err)
	return &groupRefusal{step: t.steps[answered], code: sqlState(err)}, nil
}

// provesRollback distrusts a refusal in which a proxy may speak of a connection that it has lost.
func (t *groupTrip) provesRollback(err error) bool {
	refusal := rejected(err)
	if refusal == nil || t.conn.IsClosed() {
		return false
	}
	return t.conn.PgConn().TxStatus() == statusFailed || refusal.Code == codeReadOnly || remedyForCode(refusal.Code) != reconnect
}

// rollBack ignores its own errors: the connection is then unfit for another trip, and the pool drops it.
func (t *groupTrip) rollBack(ctx context.Context, failed step, cause error) {
	conn, code := t.conn.PgConn(), sqlState(cause)
	if code == codeReadOnly {
		_ = checkWritable(ctx, conn)
		return
	}
	if conn.TxStatus() != statusIdle {
		_ = conn.Exec(ctx, `ROLLBACK`).Close()
	}
	switch {
	case code == codeUnknownStatement: // something has deallocated them all
		descriptionsOf(t.conn).forgetAll()
	case failed.description != nil && slices.Contains(staleDescriptionClasses, code[:min(2, len(code))]):
		descriptionsOf(t.conn).forget(failed.sql)
	}
}

// staleDescriptionClasses are the classes of the errors that a statement can get for having been prepared before its table changed.
var staleDescriptionClasses = []string{"08", "0A", "22", "42", "XX"}

package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	descriptionsKey = "gulo.group-statements"
	// maxDescriptions bounds what a connection keeps for an application that writes values into its statements.
	maxDescriptions = 512
)

// descriptions are the statements that groups have prepared on one connection.
type descriptions struct {
	byText map[string]*pgconn.StatementDescription
	// stale names those that are forgotten, and that the server may still have.
	stale []string
}

func descriptionsOf(conn *pgx.Conn) *descriptions {
	data := conn.PgConn().CustomData()
	known, ok := data[descriptionsKey].(*descriptions)
	if !ok {
		known = &descriptions{byText: map[string]*pgconn.StatementDescription{}}
		data[descriptionsKey] = known
	}
	return known
}

func (d *descriptions) forget(text string) {
	if description := d.byText[text]; description != nil && description.Name != "" {
		d.stale = append(d.stale, description.Name)
	}
	delete(d.byText, text)
}

func (d *descriptions) forgetAll() {
	for text := range d.byText {
		d.forget(text)
	}
}

// describe gives the steps their descriptions, as the pool's mode asks. New ones cost a round trip.
func (t *groupTrip) describe(ctx context.Context) (*groupRefusal, error) {
	mode := t.store.grouping.mode
	if mode == pgx.QueryExecModeExec || mode == pgx.QueryExecModeSimpleProtocol {
		return nil, nil
	}
	known := descriptionsOf(t.conn)
	if mode == pgx.QueryExecModeDescribeExec || len(known.byText) > maxDescriptions {
		known.forgetAll()
	}
	var missing []*pgconn.StatementDescription
	for i := range t.steps {
		s := &t.steps[i]
		s.description = known.byText[s.sql]
		if s.description != nil {
			continue
		}
		s.description = &pgconn.StatementDescription{SQL: s.sql}
		if mode == pgx.QueryExecModeCacheStatement {
			s.description.Name = "gulo_" + rand.Text()
		}
		known.byText[s.sql], missing = s.description, append(missing, s.description)
	}
	if len(missing) == 0 {
		return nil, nil
	}

	prepared, err := t.prepare(ctx, missing, known.stale)
	known.stale = nil
	for _, description := range missing[prepared:] {
		known.forget(description.SQL)
	}
	if err == nil || rejected(err) == nil || !t.leftUsable() || prepared == len(missing) {
		return nil, err
	}
	return &groupRefusal{step: step{kind: preparing, sql: missing[prepared].SQL}, code: sqlState(err)}, nil
}

// prepare fills in descriptions, and returns how many. Preparing locks tables, so it has a group's limit on waiting.
func (t *groupTrip) prepare(ctx context.Context, missing []*pgconn.StatementDescription, stale []string) (prepared int, err error) {
	pipeline := t.conn.PgConn().StartPipeline(ctx)
	for _, name := range stale {
		pipeline.SendDeallocate(name)
	}
	pipeline.SendQueryParams(limitLockWait, nil, nil, nil, nil)
	for _, description := range missing {
		pipeline.SendPrepare(description.Name, description.SQL, nil)
	}
	err = pipeline.Sync()
	for i := 0; i < len(stale) && err == nil; i++ {
		_, err = pipeline.GetResults()
	}
	if err == nil {
		err = bulkStatement{}.read(pipeline)
	}
	for err == nil && prepared < len(missing) {
		err = readDescription(pipeline, missing[prepared])
		if err == nil {
			prepared++
		}
	}
	return prepared, cmp.Or(err, pipeline.Close())
}

func readDescription(pipeline *pgconn.Pipeline, into *pgconn.StatementDescription) error {
	result, err := pipeline.GetResults()
	if err != nil {
		return err
	}
	description, ok := result.(*pgconn.StatementDescription)
	if !ok {
		return errors.New("the server did not describe a statement")
	}
	into.ParamOIDs, into.Fields = description.ParamOIDs, description.Fields
	return nil
}

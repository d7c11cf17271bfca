package postgres

import (
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gulobus/gulo/durability"
)

// The SQLSTATE codes that the store acts on by name.
const (
	codeFenced                = "GU001" // raised by the seal
	codeStalePlan             = "0A000"
	codeUnknownStatement      = "26000"
	codeUniqueViolation       = "23505"
	codeReadOnly              = "25006"
	codeSerialization         = "40001"
	codeDeadlock              = "40P01"
	codeInsufficientPrivilege = "42501"
	codeLockNotAvailable      = "55P03"
)

// remedy is what to do about a database failure.
type remedy uint8

const (
	// refuse: the statement or its data is at fault, and would fail again.
	refuse remedy = iota
	// spendAttempt: the work broke a limit. It may do better next time, but must not try for ever.
	spendAttempt
	// waitForOthers: the work met another transaction. Trying again costs no attempt.
	waitForOthers
	// waitForServer: the server cannot serve anyone just now. Trying again costs no attempt.
	waitForServer
	// reconnect is waitForServer, on a new session, which may reach another server.
	reconnect
)

// remedies is the one table of database failures, by SQLSTATE or else by its
// two-character class. All that it lacks is refused. docs/postgres.md repeats it.
var remedies = map[string]remedy{
	"08":    reconnect, // the connection failed, so a commit's outcome is unknown
	"40003": reconnect, // the same, as a proxy says it
	"57":    reconnect, // shutting down, starting up, or the session was ended
	"25006": reconnect, // read-only: a session can stay so after its server has recovered or been replaced

	"53": waitForServer, // disk full, out of memory, too many connections
	"58": waitForServer, // the disk or the operating system failed

	"40":    waitForOthers, // serialization failure, deadlock
	"55P03": waitForOthers, // lock_timeout
	"55006": waitForOthers, // object in use

	"57014": spendAttempt, // canceled, or statement_timeout
	"25P03": spendAttempt, // idle_in_transaction_session_timeout
	"25P04": spendAttempt, // transaction_timeout
	"53400": spendAttempt, // a configured limit, such as temp_file_limit

	"22021": refuse, // bytes that are not text
	"22P05": refuse, // a character that the database's encoding lacks
	"40002": refuse, // a constraint, checked at the commit
}

func remedyForCode(sqlState string) remedy {
	if r, listed := remedies[sqlState]; listed {
		return r
	}
	return remedies[sqlState[:min(2, len(sqlState))]]
}

// remedyFor judges the failure of a statement that the store sent. Without a
// word from the server, the connection was lost and the outcome is unknown.
func remedyFor(err error) remedy {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return reconnect
	}
	r := remedyForCode(failure.Code)
	if r == refuse && rejected(err) == nil { // it ended the session, or would not begin one
		return reconnect
	}
	return r
}

func (r remedy) isOutage() bool { return r == waitForServer || r == reconnect }

// rejected returns the server's error if it refused a statement and kept the
// connection. Unlike any other failure, that proves that nothing was committed.
func rejected(err error) *pgconn.PgError {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.SeverityUnlocalized == "ERROR" {
		return refusal
	}
	return nil
}

// commitError words the failure of a seal or a COMMIT as durability.Tx.Commit promises.
func commitError(err error) error {
	if err == nil || errors.Is(err, durability.ErrFenced) || errors.Is(err, durability.ErrUnavailable) {
		return err
	}
	if refusal := rejected(err); refusal != nil && refusal.Code == codeFenced {
		return durability.ErrFenced
	}
	if r := remedyFor(err); r == refuse || r == spendAttempt {
		return err
	}
	return fmt.Errorf("%w: %w", durability.ErrUnavailable, err)
}

var _ durability.OutageDetector = (*Store)(nil)

// IsOutage implements durability.OutageDetector. It is true if err holds a
// PostgreSQL error which says that the server is read-only, short of disk, memory
// or connections, or shutting down. A timeout or a conflict is no outage.
func (s *Store) IsOutage(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && remedyForCode(failure.Code).isOutage()
}

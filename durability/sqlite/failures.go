package sqlite

import (
	"errors"

	engine "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/gulobus/gulo/durability"
)

// failureKind says who is at fault for one of SQLite's errors, and so what to do about it.
type failureKind uint8

const (
	// passing may not happen again. It costs a handler an attempt, since the handler may be its cause.
	passing failureKind = iota
	// badStatement is the fault of a statement or its data, and would happen again.
	badStatement
	// outage means that nobody can write. It costs no attempt, and the writer reconnects.
	outage
	// damage is a corrupt file. It costs a handler an attempt, since it may lie in that handler's rows alone.
	damage
)

// failureKinds is the one table of failures, by primary result code. docs/sqlite.md repeats it.
var failureKinds = map[int]failureKind{
	codes.SQLITE_BUSY:      passing, // a handler that writes through Store.DB waits for itself
	codes.SQLITE_LOCKED:    passing,
	codes.SQLITE_INTERRUPT: passing,

	codes.SQLITE_ERROR:      badStatement,
	codes.SQLITE_CONSTRAINT: badStatement,
	codes.SQLITE_TOOBIG:     badStatement,
	codes.SQLITE_MISMATCH:   badStatement,

	codes.SQLITE_READONLY: outage, // a connection stays so after the file's rights are mended
	codes.SQLITE_FULL:     outage,
	codes.SQLITE_IOERR:    outage,
	codes.SQLITE_CANTOPEN: outage,
	codes.SQLITE_PERM:     outage,
	codes.SQLITE_NOMEM:    outage,
	codes.SQLITE_PROTOCOL: outage,

	codes.SQLITE_CORRUPT: damage,
	codes.SQLITE_NOTADB:  damage,
}

func kindOf(err error) failureKind { return failureKinds[codeOf(err)] }

// codeOf returns SQLite's primary result code for err, or 0 if it is not SQLite's.
func codeOf(err error) int {
	if failure, ok := errors.AsType[*engine.Error](err); ok {
		return failure.Code() & 0xff
	}
	return 0
}

// mayPass tells trouble with the file from a fault in what the handler wrote, when a commit has failed.
func mayPass(err error) bool {
	return kindOf(err) != badStatement && !errors.Is(err, durability.ErrFenced) && !errors.Is(err, errRolledBack)
}

var _ durability.OutageDetector = (*Store)(nil)

// IsOutage implements durability.OutageDetector. It is true if err holds an error
// of SQLite's which says that the file is read-only, that the disk is full or
// failing, or that memory ran out. A busy, interrupted or corrupt file is no outage.
func (s *Store) IsOutage(err error) bool { return kindOf(err) == outage }

package postgres

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"unicode"

	"github.com/jackc/pgx/v5/pgconn"
)

// repertoire is the characters that the database can store. The server refuses a
// whole batch for any other, so those are stored as escapes: € becomes \u20ac.
type repertoire struct {
	// highest is the last character that is sure to be stored, or zero if all are.
	highest atomic.Int32
}

// learn reads a new connection's encodings.
func (r *repertoire) learn(conn *pgconn.PgConn) {
	server, client := conn.ParameterStatus("server_encoding"), conn.ParameterStatus("client_encoding")
	multibyte := strings.HasPrefix(server, "EUC") || server == "MULE_INTERNAL"
	switch {
	case server == "UTF8" || server == "SQL_ASCII" || server == "" || (client != "UTF8" && !multibyte): // bytes pass unchanged
		r.highest.Store(0)
	case server == "LATIN1":
		r.highest.Store(unicode.MaxLatin1)
	default:
		r.highest.Store(unicode.MaxASCII)
	}
}

// description returns a storable form of text that only people read.
func (r *repertoire) description(text string) string {
	highest := r.highest.Load()
	if highest == 0 {
		return text
	}
	var escaped strings.Builder
	for _, character := range text {
		switch {
		case character <= highest:
			escaped.WriteRune(character)
		case character <= 0xffff:
			fmt.Fprintf(&escaped, `\u%04x`, character)
		default:
			fmt.Fprintf(&escaped, `\U%08x`, character)
		}
	}
	return escaped.String()
}

// identity is description for a group or a ticket. Those must match the ones that
// are stored already, so it escapes only what certainly cannot be among them.
func (r *repertoire) identity(text string) string {
	if r.highest.Load() != unicode.MaxLatin1 {
		return text
	}
	return r.description(text)
}

// entries returns a storable form of entries, and leaves them unchanged.
func (r *repertoire) entries(entries []entry) []entry {
	if r.highest.Load() == 0 {
		return entries
	}
	entries = slices.Clone(entries)
	for i := range entries {
		e := &entries[i]
		e.Group, e.Ticket, e.MessageID = r.identity(e.Group), r.identity(e.Ticket), r.description(e.MessageID)
		if e.Failure != nil { // a dead letter from a broker has whatever name its sender chose
			failure := *e.Failure
			failure.Reason, failure.Error = r.description(failure.Reason), r.description(failure.Error)
			e.Name, e.Failure = r.identity(e.Name), &failure
		}
	}
	return entries
}

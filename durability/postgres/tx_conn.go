package postgres

import (
	"context"
	"io"
	"net"
	"reflect"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"
)

// LargeObjects sends its statements through h, so the guard covers them. pgx has
// no constructor for the type, only a private field that holds the transaction.
func (h *handlerTx) LargeObjects() (objects pgx.LargeObjects) {
	for _, field := range reflect.ValueOf(&objects).Elem().Fields() {
		if field.Type() == reflect.TypeFor[pgx.Tx]() {
			reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem().Set(reflect.ValueOf(h))
		}
	}
	return objects
}

// Conn returns the bare connection, inside the transaction. It has no error to
// return, so where it must refuse it returns a closed connection.
func (h *handlerTx) Conn() *pgx.Conn {
	t := h.transaction
	if h.admit(h.owner) != nil {
		return closedConn()
	}
	if conn := t.exposed.Load(); conn != nil {
		return conn
	}
	if t.guard.enter(h.owner) != nil {
		return closedConn()
	}
	defer t.guard.leave()
	if !t.begun {
		err := t.ensureBegun(h.owner)
		t.noteAnswer(err)
		if err != nil {
			return closedConn()
		}
	}
	return t.expose()
}

// expose is for whoever has the guard's turn.
func (t *transaction) expose() *pgx.Conn {
	t.exposed.Store(t.conn.Conn())
	return t.conn.Conn()
}

// closedConn returns a connection whose statements fail, where nil would panic.
// pgx makes one only by connecting, so it is given a greeting from memory.
func closedConn() *pgx.Conn {
	config, err := pgx.ParseConfig("host=/closed user=closed sslmode=disable target_session_attrs=any")
	if err != nil {
		return nil
	}
	config.DialFunc = func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go greet(server)
		return client, nil
	}
	conn, err := pgx.ConnectConfig(context.Background(), config)
	if err != nil {
		return nil
	}
	_ = conn.Close(context.Background())
	return conn
}

// greet ignores errors, since the client sees them too.
func greet(conn net.Conn) {
	defer conn.Close()
	server := pgproto3.NewBackend(conn, conn)
	_, _ = server.ReceiveStartupMessage()
	server.Send(&pgproto3.AuthenticationOk{})
	server.Send(&pgproto3.ReadyForQuery{TxStatus: statusIdle})
	_ = server.Flush()
	_, _ = io.Copy(io.Discard, conn)
}

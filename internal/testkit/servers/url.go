package servers

import (
	"errors"
	"net"
	"net/url"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"
)

// PostgresAddr returns the host and port that a connection string leads to.
func PostgresAddr(postgresURL string) (string, error) {
	config, err := pgconn.ParseConfig(postgresURL)
	if err != nil {
		return "", err
	}
	return net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))), nil
}

// PostgresURLAt points a postgres:// URL at addr. It turns TLS off, so that a
// [Proxy] there can read what passes.
func PostgresURLAt(postgresURL, addr string) (string, error) {
	u, err := url.Parse(postgresURL)
	if err != nil || u.Scheme != "postgres" && u.Scheme != "postgresql" {
		return "", errors.New("the connection string is not a postgres:// URL")
	}
	query := u.Query()
	query.Del("host")
	query.Del("port")
	query.Set("sslmode", "disable")
	u.Host, u.RawQuery = addr, query.Encode()
	return u.String(), nil
}

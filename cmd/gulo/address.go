package main

import (
	"net/url"
	"regexp"
	"strings"
)

// kind is a kind of store, by the name that people know it by.
type kind string

const (
	kindPostgres kind = "PostgreSQL"
	kindSQLite   kind = "SQLite"
	kindRedis    kind = "Redis"
)

// notAPath matches a mistyped URL or a keyword connection string, which must not become a file's name.
var notAPath = regexp.MustCompile(`(?i)://|:.*@|\b(host|user|password|dbname)\s*=`)

// kindOf tells which store an address names. Its errors never quote the address.
func kindOf(address string) (kind, error) {
	switch scheme, _, _ := strings.Cut(address, "://"); {
	case scheme == address && !notAPath.MatchString(address), strings.HasPrefix(address, "sqlite:"):
		return kindSQLite, nil
	case scheme == "postgres", scheme == "postgresql":
		return kindPostgres, checkURL(address)
	case scheme == "redis", scheme == "rediss", scheme == "unix":
		return kindRedis, checkURL(address)
	default:
		return "", usage("a store is a postgres:// URL, a redis:// URL, or the path of a SQLite file, which may begin with sqlite:")
	}
}

// checkURL refuses a password that is not escaped, since a driver would take its
// parts for a host or a database, and name them in its errors.
func checkURL(address string) error {
	parsed, err := url.Parse(address)
	if err == nil {
		// After a database's name, a parameter's value may hold an @, as some users' names do.
		query := parsed.RawQuery
		if parsed.Path != "" {
			query, _, _ = strings.Cut(query, "=")
		}
		if !strings.Contains(parsed.EscapedPath()+query+parsed.Fragment, "@") {
			return nil
		}
	}
	return usage("the URL is malformed: check its port, and percent-encode any of / ? # @ %% in its password")
}

var (
	userPassword  = regexp.MustCompile(`(://[^:/@\s]*):.*@`)
	namedPassword = regexp.MustCompile(`(?i)(password\s*=)('[^']*'|[^&\s]*)`)
)

// redact hides the passwords in an error that quotes an argument, as when a URL is given without its flag.
func redact(text string) string {
	return namedPassword.ReplaceAllString(userPassword.ReplaceAllString(text, "$1:xxxxx@"), "${1}xxxxx")
}

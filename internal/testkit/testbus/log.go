package testbus

import (
	"log/slog"
	"strings"
	"sync"

	"github.com/gulobus/gulo/telemetry"
)

// Log keeps what is logged, at every level. The zero Log is empty.
type Log struct {
	mu    sync.Mutex
	lines []string
}

// Telemetry returns options that log here.
func (l *Log) Telemetry() telemetry.Options {
	return telemetry.Options{Logger: slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug}))}
}

func (l *Log) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, string(line))
	return len(line), nil
}

// With returns the lines that hold text.
func (l *Log) With(text string) (found []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, line := range l.lines {
		if strings.Contains(line, text) {
			found = append(found, line)
		}
	}
	return found
}

package handlers

import (
	"context"
	"log/slog"

	"github.com/gulobus/gulo/internal/observe"
)

// Logger returns the bus's logger, with the message that is being handled on every
// line: its message_id, key, correlation_id and trace_id, as far as it has them.
// Gulo's own lines have the same, so one search finds both. Outside a handler it is built on slog.Default().
func Logger(ctx context.Context) *slog.Logger { return observe.LoggerFrom(ctx) }

package observe

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	"go.opentelemetry.io/otel/trace"

	"github.com/gulobus/gulo/internal/ambient"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// subjectHandler adds to each line the message that its context is about.
type subjectHandler struct{ slog.Handler }

func (h subjectHandler) Handle(ctx context.Context, record slog.Record) error {
	record = record.Clone()
	record.AddAttrs(subjectOf(ctx)...)
	return h.Handler.Handle(ctx, record)
}

func (h subjectHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return subjectHandler{h.Handler.WithAttrs(attrs)}
}

func (h subjectHandler) WithGroup(name string) slog.Handler {
	return subjectHandler{h.Handler.WithGroup(name)}
}

func subjectOf(ctx context.Context) []slog.Attr {
	subject := ambient.TrailFrom(ctx).Subject()
	if envelope, handling := message.EnvelopeFrom(ctx); handling && envelope.ID != subject.MessageID {
		subject = ambient.Subject{MessageID: envelope.ID, Key: cmp.Or(envelope.Key, subject.Key), CorrelationID: envelope.CorrelationID}
	}
	if claim, guarded := ctx.Value(ambient.ClaimKey{}).(interface{ Key() string }); guarded {
		subject.Key = claim.Key()
	}
	var traceID string
	if span := trace.SpanContextFromContext(ctx); span.HasTraceID() {
		traceID = span.TraceID().String()
	}
	attr := func(name, value string) slog.Attr { return slog.String(name, text.Storable(value, text.MaxName)) }
	return slices.DeleteFunc([]slog.Attr{
		attr("message_id", subject.MessageID), attr("key", subject.Key), attr("correlation_id", subject.CorrelationID), attr("trace_id", traceID),
	}, func(a slog.Attr) bool { return a.Value.String() == "" })
}

// LoggerFrom returns the logger of the bus that runs ctx's handler, or else the default one, with ctx's message on every line.
func LoggerFrom(ctx context.Context) *slog.Logger {
	handler := slog.Default().Handler()
	if run, handling := ctx.Value(ambient.HandlingKey{}).(interface{ Observer() *Observer }); handling {
		handler = run.Observer().usersLog
	}
	return slog.New(handler.WithAttrs(subjectOf(ctx)))
}

// SubjectOf returns what an envelope says for its log lines.
func SubjectOf(envelope *message.Envelope) ambient.Subject {
	return ambient.Subject{MessageID: envelope.ID, Key: envelope.Key, CorrelationID: envelope.CorrelationID}
}

package observe

import (
	"go.opentelemetry.io/otel/attribute"

	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// Messaging returns a span's attributes under OpenTelemetry's messaging conventions.
func Messaging(operation, destination string, envelope message.Envelope) []attribute.KeyValue {
	return []attribute.KeyValue{
		attribute.String("messaging.system", "gulo"),
		attribute.String("messaging.operation.type", operation),
		attribute.String("messaging.operation.name", operation),
		attribute.String("messaging.destination.name", destination),
		attribute.String("messaging.message.id", text.Storable(envelope.ID, text.MaxName)),
		attribute.String("messaging.message.conversation_id", text.Storable(envelope.CorrelationID, text.MaxName)),
	}
}

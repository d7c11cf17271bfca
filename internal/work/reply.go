package work

import (
	"reflect"

	"github.com/gulobus/gulo/internal/codec"
)

// encodeReply never returns nil beside no error, since a claim takes that for a reply that was lost.
func encodeReply(reply any) ([]byte, error) {
	if reply == nil {
		return []byte{}, nil
	}
	body, _, err := codec.Encode(reply)
	if body == nil {
		body = []byte{}
	}
	return body, err
}

func decodeReply(t reflect.Type, body []byte) (any, error) {
	contentType := codec.ContentType(t)
	if t.Kind() == reflect.Pointer && contentType == codec.JSON && string(body) == "null" {
		return reflect.Zero(t).Interface(), nil
	}
	return codec.New(t, body, contentType)
}

// replyToStore returns nil if encode fails. The handler has succeeded, so its claim must complete all the same.
func (r *run) replyToStore(encode func(any) ([]byte, error)) []byte {
	if encode == nil {
		return nil
	}
	observer := r.runner.Observer
	defer func() {
		if value := recover(); value != nil {
			_ = Panicked(r, observer, r.handler.Operation, value)
		}
	}()
	encoded, err := encode(r.result.Reply)
	if err != nil {
		observer.Log.WarnContext(r, "a reply could not be encoded, so repeats will not get it", "operation", r.handler.Operation, "error", err)
		return nil
	}
	return encoded
}

package saga

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/codec"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/message"
)

// maxBytes bounds an instance's state, and apart from that its undos. Every step reads and writes both whole.
const maxBytes = 1 << 20

// decodeState leaves state zero if nothing is stored. Its error is worth a retry, since another build may know better.
func decodeState[S any](of sagas.Identity, stored []byte, state *S) error {
	if len(stored) == 0 {
		return nil
	}
	err := codec.DecodeJSON(stored, state)
	if err != nil {
		return fmt.Errorf("%s: its state is not a %s, and was left as it is: %w", of, reflect.TypeFor[S](), err)
	}
	return nil
}

// changeState decodes stored into state, calls change, and returns what to store then. That is nil if nothing has changed.
func changeState[S any](of sagas.Identity, stored []byte, state *S, change func() error) ([]byte, error) {
	err := decodeState(of, stored, state)
	if err != nil {
		return nil, err
	}
	var known []byte
	if len(stored) > 0 {
		known, err = encodeState(of, state)
	}
	if err == nil {
		err = change()
	}
	if err != nil {
		return nil, err
	}
	changed, err := encodeState(of, state)
	if err != nil || bytes.Equal(changed, known) {
		return nil, err
	}
	if len(stored) > 0 {
		changed = codec.KeepUnknown(reflect.TypeFor[S](), stored, known, changed)
	}
	return changed, checkSize(of, "its state takes", len(changed))
}

func encodeState[S any](of sagas.Identity, state *S) ([]byte, error) {
	encoded, err := json.Marshal(state)
	if err != nil {
		return nil, handlers.Permanent(fmt.Errorf("%s: encode its state: %w", of, err))
	}
	return encoded, nil
}

func checkSize(of sagas.Identity, what string, size int) error {
	if size <= maxBytes {
		return nil
	}
	err := message.Errorf(message.FailedPrecondition, "%s: %s %d bytes, and the limit is %d: keep large data in a table of your own", of, what, size, maxBytes)
	return handlers.Permanent(err)
}

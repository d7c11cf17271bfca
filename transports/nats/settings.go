package gulonats

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/gulobus/gulo/internal/pause"
)

// settings is a stream's or a consumer's configuration, by the server's names.
type settings map[string]json.RawMessage

// setting returns the zero value for one that is absent.
func setting[T any](s settings, name string) (value T) {
	_ = json.Unmarshal(s[name], &value)
	return value
}

// overwriteWindow is how long an update must stand before it is believed.
const overwriteWindow = 250 * time.Millisecond

// converge repeats a step, which reads a configuration and adds to it, until it
// finds nothing to add. JetStream has no conditional update, so an instance
// that read before our write may overwrite it just after. The pause lets that
// happen before we look again. Anything later is mended by the periodic checks.
func converge(ctx context.Context, step func() (wrote bool, err error)) error {
	const tries = 10
	for range tries {
		began := time.Now()
		wrote, err := step()
		if err != nil || !wrote {
			return err
		}
		if !pause.For(ctx, overwriteWindow+2*time.Since(began)) {
			return ctx.Err()
		}
	}
	return errors.New("something else keeps undoing its configuration")
}

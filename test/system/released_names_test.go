package system

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// releasedNames are what dashboards, alerts, clients and bookmarks know of the first release, by the
// directories that spell them. A name may move, but never go. A name that ends in a space begins a span's.
var releasedNames = map[string]string{
	"console":         `keys,release,resolve,dead,letter,replay,discard,schedules,manifest`,
	"transports/http": `GET /openapi.json,GET /livez,GET /readyz`,

	"bus dedup internal transports": `gulo.claims,gulo.deliveries,gulo.handler.duration,gulo.queue.depth,gulo.queue.oldest_age,
		gulo.store.duration,gulo.store.batch.size,gulo.sweep.deleted,gulo.sweep.duration,
		gulo.action,gulo.failed,gulo.operation,gulo.outcome,gulo.part,gulo.queue,gulo.state,error.type,
		claim ,handle ,send ,process ,publish,consume,request,serve,
		messaging.system,messaging.operation.name,messaging.operation.type,messaging.destination.name,messaging.consumer.group.name,
		messaging.message.id,messaging.message.conversation_id,messaging.message.body.size,
		http.request.method,http.route,http.response.status_code,rpc.system.name,rpc.method,rpc.response.status_code,

		Idempotency-Key,Idempotent-Replayed,Retry-After,idempotency-key,idempotent-replayed,deduplication-id,grpc-retry-pushback-ms,gulo-json,
		Gulo-Caller,Gulo-Causation-Id,Gulo-Correlation-Id,Gulo-Error,Gulo-Expires-At,Gulo-Group,Gulo-Headers,Gulo-Id,Gulo-Name,
		Gulo-Sent-At,Gulo-Tenant,Gulo-Timeout-Ms,Gulo-Version,x-gulo-guarantee,x-gulo-policy,

		CLAIMED,REPLAYED,UNGUARDED,HANDLED,RETRIED,DEAD,DISCARDED,REFUSED,
		DUPLICATE,IN_FLIGHT,KEY_INVALID,KEY_MISSING,KEY_REUSED,OUTCOME_UNKNOWN,REPLY_UNAVAILABLE,STORE_UNAVAILABLE,BODY_TOO_LARGE,
		ATTEMPTS_EXHAUSTED,CRASHED,EXPIRED,FAILED_AFTER_EFFECT,MALFORMED_MESSAGE,PERMANENT_FAILURE,UNKNOWN_HANDLER,UNKNOWN_MESSAGE,
		METHOD_NOT_ALLOWED,REQUEST_TIMEOUT,UNSUPPORTED_MEDIA_TYPE,UNSUPPORTED_VERSION,BROKER_UNAVAILABLE,STREAM_REJECTED,OVERLOADED`,
}

// A rename would change the tests of a name's behaviour with it, but not this list.
func TestTheFirstReleasesNamesAreStillInUse(t *testing.T) {
	for dirs, names := range releasedNames {
		spelled := stringsIn(t, strings.Fields(dirs))
		for name := range strings.SplitSeq(names, ",") {
			name = strings.TrimLeft(name, "\n\t")
			assert.True(t, spelled[name], "%q is no longer in %s", name, dirs)
		}
	}
}

// stringsIn returns the string literals of the library's code.
func stringsIn(t *testing.T, dirs []string) map[string]bool {
	found, root := map[string]bool{}, os.DirFS("../..")
	for _, dir := range dirs {
		require.NoError(t, fs.WalkDir(root, dir, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.HasPrefix(path, "internal/testkit/") {
				return err
			}
			source, err := fs.ReadFile(root, path)
			var s scanner.Scanner
			s.Init(token.NewFileSet().AddFile(path, -1, len(source)), source, nil, 0)
			for _, kind, literal := s.Scan(); kind != token.EOF; _, kind, literal = s.Scan() {
				if kind == token.STRING {
					text, _ := strconv.Unquote(literal)
					found[text] = true
				}
			}
			return err
		}))
	}
	return found
}

package console_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/console"
	"github.com/gulobus/gulo/durability/sqlite"
	"github.com/gulobus/gulo/message"
)

// roleKey stands for wherever the service's own sign-in leaves its result.
type roleKey struct{}

func roleOf(r *http.Request) any { return r.Context().Value(roleKey{}) }

// Those on call may change things, and support may look.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "shop")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	store, err := sqlite.Open(sqlite.Options{Path: filepath.Join(dir, "shop.db")})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close(ctx)
	operator, err := admin.New(admin.Options{Store: store})
	if err != nil {
		log.Fatal(err)
	}
	if err := operator.Migrate(ctx); err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()

	// snippet:start mount
	pages, err := console.New(console.Options{
		Admin:    operator,
		Title:    "shop",
		Operator: func(r *http.Request) string { return r.Header.Get("X-Forwarded-User") }, // as your proxy has checked it
		Authorize: func(r *http.Request) error {
			if role := roleOf(r); role == "on-call" || (role == "support" && r.Method != http.MethodPost) {
				return nil
			}
			return message.Errorf(message.PermissionDenied, "ask the person on call")
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("/ops/gulo/", pages)
	// snippet:end

	for _, role := range []string{"on-call", "support", "guest"} {
		status := func(method string) int {
			answer := httptest.NewRecorder()
			mux.ServeHTTP(answer, httptest.NewRequestWithContext(context.WithValue(ctx, roleKey{}, role), method, "/ops/gulo/replay?id=1", nil))
			return answer.Code
		}
		fmt.Println(role, status(http.MethodGet), status(http.MethodPost))
	}

	// Output:
	// on-call 200 303
	// support 200 403
	// guest 403 403
}

package gulohttp_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/danielgtaylor/huma/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	testv1 "github.com/gulobus/gulo/internal/testkit/testproto/v1"
	"github.com/gulobus/gulo/message"
	gulohttp "github.com/gulobus/gulo/transports/http"
)

type lookup struct {
	ID     string `json:"id" path:"id"`
	Limit  int    `json:"limit" query:"limit" default:"10" maximum:"100"`
	Region string `json:"region" header:"X-Region"`
}

func (lookup) MessageName() string { return "test.lookup" }

type edit struct {
	ID     string `path:"id"`
	Region string `header:"X-Region"`
	Body   struct {
		Text string `json:"text" minLength:"1"`
	}
}

func toEdit(_ context.Context, in edit) (note, error) {
	if in.Body.Text == "unmappable" {
		return note{}, errors.New("that text will not do")
	}
	return note{Step: in.ID + " " + in.Region + " " + in.Body.Text}, nil
}

type upload struct {
	RawBody huma.MultipartFormFiles[struct {
		Title string        `form:"title" required:"true"`
		File  huma.FormFile `form:"file" required:"false"`
	}]
}

func toUpload(_ context.Context, in upload) (n note, err error) {
	form, content := in.RawBody.Data(), []byte{}
	if form.File.IsSet {
		content, err = io.ReadAll(form.File)
	}
	return note{Step: form.Title + ":" + string(content)}, err
}

func echoes(t *testing.T) *bus.Bus {
	b := testbus.New(t, bus.Options{})
	b.Register(
		handlers.Request(func(_ context.Context, n note) (receipt, error) { return receipt{n.Step}, nil }),
		handlers.Request(func(_ context.Context, l lookup) (lookup, error) { return l, nil }),
		handlers.Request(func(_ context.Context, n *testv1.Note) (*testv1.Receipt, error) {
			return &testv1.Receipt{Text: n.GetText()}, nil
		}),
	)
	return b
}

func everyKind(t *testing.T) client {
	replay, strict := gulohttp.Dedup(dedup.Idempotent()), gulohttp.Dedup(dedup.Idempotent(dedup.RejectChangedPayload()))
	return serve(t, echoes(t),
		gulohttp.Post[note, receipt]("/notes", gulohttp.Dedup(dedup.Deduplicated(dedup.Optional())), gulohttp.DuplicateStatus(http.StatusOK)),
		gulohttp.Get[lookup, lookup]("/notes/{id}", replay),
		gulohttp.Delete[lookup, struct{}]("/notes/{id}", replay),
		gulohttp.Put[note, receipt]("/notes/{id}", gulohttp.Bind(toEdit), replay),
		gulohttp.Patch[note, receipt]("/notes/{id}", gulohttp.Bind(toEdit), strict),
		gulohttp.Post[note, receipt]("/uploads", gulohttp.Bind(toUpload), replay),
		gulohttp.Post[note, receipt]("/strict-uploads", gulohttp.Bind(toUpload), strict),
		gulohttp.Post[*testv1.Note, *testv1.Receipt]("/proto", strict),
		gulohttp.Enqueue[note]("/later", replay),
	)
}

func TestEveryMethodBindsPathQueryHeaderAndBody(t *testing.T) {
	c := everyKind(t)
	for range 2 {
		got := c.do("GET /notes/a%2F%C3%A9?limit=3", "", "x-region", "eu", keyHeader, "", "Caller", "")
		assert.JSONEq(t, `{"id":"a/é","limit":3,"region":"eu"}`, got.body)
		assert.False(t, got.replayed, "a policy on GET adds nothing")
	}
	assert.Equal(t, http.StatusNoContent, c.do("DELETE /notes/a", "").status)
	assert.True(t, c.do("DELETE /notes/a", "").replayed)

	assert.JSONEq(t, `{"text":"a eu \u0000"}`, c.do("PUT /notes/a", `{"text":"\u0000"}`, "X-Region", "eu").body)
	assert.False(t, c.do("PUT /notes/b", `{"text":"\u0000"}`, "X-Region", "eu").replayed)
	c.do("PATCH /notes/a", `{"text":"x"}`, "X-Region", "eu")
	c.do("PATCH /notes/a", `{"text":"x"}`, "X-Region", "us").is(t, 422, dedup.ErrKeyReused)

	assert.JSONEq(t, `{"text":"p"}`, c.do("POST /proto", `{"text":"p"}`).body)
	assert.True(t, c.do("POST /proto", `{ "text" : "p" }`).replayed)
	c.do("POST /proto", `{"text":"q"}`).is(t, 422, dedup.ErrKeyReused)
	c.do("POST /proto", `{"txet":"q"}`).is(t, 400, nil)
}

func TestBadRequestsGetAProblemThatNamesTheCause(t *testing.T) {
	c := everyKind(t)
	for cause, got := range map[string]answer{
		"body is required":       c.do("POST /notes", "").is(t, 400, nil),
		"unexpected end of JSON": c.do("POST /notes", `{"step":`).is(t, 400, nil),
		"property step":          c.do("POST /notes", `{}`).is(t, 400, nil),
		"expected object":        c.do("POST /notes", `null`).is(t, 400, nil),
		"body.number":            c.do("POST /notes", `{"step":"","number":"1"}`).is(t, 400, nil),
		"note.number":            c.do("POST /notes", `{"step":"","number":99999999999999999999}`).is(t, 400, nil),
		"body.stpe":              c.do("POST /notes", `{"step":"","stpe":""}`).is(t, 400, nil),
		"max depth":              c.do("POST /notes", strings.Repeat("[", 1<<20)).is(t, 400, nil),
		"UTF-8":                  c.do("POST /notes", "{\"step\":\"\xe9\"}", "Content-Type", "application/json; charset=latin1").is(t, 400, nil),
		"send application/json":  c.do("POST /notes", `{"step":""}`, "Content-Type", "text/plain").is(t, 415, nil),
		"uncompressed":           c.do("POST /notes", "\x1f\x8b", "Content-Encoding", "gzip").is(t, 415, nil),
		"query.limit":            c.do("GET /notes/a?limit=101", "").is(t, 400, nil),
		"will not do":            c.do("PUT /notes/a", `{"text":"unmappable"}`).is(t, 400, nil),
		"form.title":             c.do("POST /uploads", "a=b", "Content-Type", "application/x-www-form-urlencoded").is(t, 400, nil),
		"no route":               c.do("GET /nowhere", "").is(t, 404, nil),
		"takes POST":             c.do("GET /notes", "").is(t, 405, nil),
	} {
		assert.ErrorContains(t, got.problem, cause)
	}
	assert.False(t, c.step("ok").replayed, "none of them took the key")
}

func TestFormsAreKnownByKeyAloneUnlessChangesAreRejected(t *testing.T) {
	c := everyKind(t)
	send := func(path, content string) answer {
		var body bytes.Buffer
		form := multipart.NewWriter(&body) // with a new boundary each time
		require.NoError(t, form.WriteField("title", "é"))
		file, err := form.CreateFormFile("file", "a.txt")
		require.NoError(t, err)
		fmt.Fprint(file, content)
		require.NoError(t, form.Close())
		return c.do("POST "+path, body.String(), "Content-Type", form.FormDataContentType())
	}
	assert.JSONEq(t, `{"text":"é:one"}`, send("/uploads", "one").body)
	assert.JSONEq(t, `{"text":"é:one"}`, send("/uploads", "two").body)
	assert.JSONEq(t, `{"text":"a b:"}`, c.do("POST /uploads", "title=a+b", "Content-Type", "application/x-www-form-urlencoded", keyHeader, "other").body)

	assert.False(t, send("/strict-uploads", "one").replayed)
	assert.True(t, send("/strict-uploads", "one").replayed)
	send("/strict-uploads", "two").is(t, 422, dedup.ErrKeyReused)
}

func TestEnqueueAnswers202OnceTheMessageIsStored(t *testing.T) {
	testbus.EachStore(t, func(t *testing.T, store durability.Store) {
		b, envelopes := testbus.New(t, bus.Options{Store: store}), make(chan message.Envelope, 2)
		b.Register(handlers.Command(func(ctx context.Context, _ note) error {
			envelope, _ := message.EnvelopeFrom(ctx)
			envelopes <- envelope
			return nil
		}))
		c := serve(t, b, gulohttp.Enqueue[note]("/notes", gulohttp.Dedup(dedup.Idempotent())))
		first, again, envelope := c.step("ok"), c.step("ok"), testbus.Receive(t, envelopes)
		assert.Equal(t, http.StatusAccepted, again.status)
		assert.JSONEq(t, `{"id":"`+envelope.ID+`"}`, first.body)
		assert.Equal(t, first.body, again.body)
		assert.Equal(t, "ann", envelope.Caller.ID)
	})
}

type permissionKey struct{}

func TestARepeatIsAuthorizedInItsOwnContext(t *testing.T) {
	b, script := testbus.New(t, bus.Options{}), testbus.NewScript()
	b.Register(noteHandler(script, handlers.Authorize(func(ctx context.Context, _ note) error {
		if ctx.Value(permissionKey{}) != true {
			return errors.New("secret rule")
		}
		return nil
	})))
	var permitted atomic.Bool
	c, err := start(t, b, gulohttp.Options{
		Caller:   callerOf,
		MapError: func(error) *message.Error { return message.Errorf(message.Aborted, "mapped") },
		Middleware: []func(http.Handler) http.Handler{func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), permissionKey{}, permitted.Load())))
			})
		}},
	}, gulohttp.Post[note, receipt]("/notes", gulohttp.Dedup(dedup.Idempotent())))
	require.NoError(t, err)

	permitted.Store(true)
	assert.ErrorContains(t, c.step("secret").is(t, 409, nil).problem, "mapped")
	assert.Equal(t, http.StatusOK, c.step("secret").status)
	permitted.Store(false)
	c.step("secret").is(t, 403, nil)
}

func TestADuplicateThatTheHandlerMeetsIsNoSuccess(t *testing.T) {
	b := testbus.New(t, bus.Options{})
	b.Register(handlers.Command(func(context.Context, note) error { return dedup.ErrDuplicate }))
	c := serve(t, b, gulohttp.Post[note, struct{}]("/notes", gulohttp.Dedup(dedup.Deduplicated()), gulohttp.DuplicateStatus(http.StatusOK)))
	c.step("ok").is(t, 409, dedup.ErrDuplicate)
}

func TestAReplyThatCannotBeEncodedStillKeepsItsKey(t *testing.T) {
	b := echoes(t)
	c := serve(t, b, gulohttp.Post[note, receipt]("/notes", gulohttp.Dedup(dedup.Idempotent()), gulohttp.Location(func(receipt) string { panic("secret") })))
	c.step("ok").is(t, 500, nil)
	c.step("ok").is(t, 409, dedup.ErrReplyUnavailable)
}

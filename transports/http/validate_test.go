package gulohttp_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
	gulohttp "github.com/gulobus/gulo/transports/http"
)

type basketLine struct {
	Kilos int  `json:"kilos" minimum:"1"`
	Boxes int  `json:"boxes,omitempty" default:"5"`
	Wrap  bool `json:"wrap,omitempty" default:"true"`
}

type basket struct {
	Amount int                `json:"amount" minimum:"1"`
	Note   string             `json:"note,omitempty" default:"none"`
	Rate   float32            `json:"rate,omitempty" exclusiveMinimum:"0"`
	First  *basketLine        `json:"first,omitempty"`
	Lines  []basketLine       `json:"lines,omitempty"`
	ByBay  map[int]basketLine `json:"by_bay,omitempty"`
	Codes  []int              `json:"codes,omitempty" uniqueItems:"true"`
	Extra  map[string]any     `json:"extra,omitempty"`
}

func (basket) MessageName() string { return "test.basket" }

// serveBaskets answers each request with what its handler got.
func serveBaskets(t *testing.T, options ...gulohttp.Option) client {
	b := testbus.New(t, bus.Options{})
	b.Register(handlers.Request(func(_ context.Context, got basket) (basket, error) { return got, nil }))
	return serve(t, b, gulohttp.Post[basket, basket]("/baskets", options...))
}

// serveInput answers each request with what was bound, as show prints it.
func serveInput[In any](t *testing.T, show func(In) string) client {
	return serve(t, echoes(t), gulohttp.Post[note, receipt]("/in", gulohttp.Bind(func(_ context.Context, in In) (note, error) {
		return note{Step: show(in)}, nil
	})))
}

func (a answer) violations(t *testing.T) (fields []string) {
	t.Helper()
	for _, violation := range message.Public(a.is(t, http.StatusBadRequest, nil).problem).Violations {
		fields = append(fields, violation.Field)
	}
	return fields
}

func TestASecondSpellingOfAMemberCannotBypassValidation(t *testing.T) {
	c := serveBaskets(t)
	for body, field := range map[string]string{
		`{"amount":1,"Amount":-5}`:                                   "body.amount",
		`{"Amount":-5,"amount":1}`:                                   "body.amount",
		`{"AMOUNT":1,"Amount":-5}`:                                   "body.amount",
		`{"amount":1,"\u0061mount":-5}`:                              "body.amount",
		`{"amount":1,"rate":-5,"rate":null}`:                         "body.rate",
		`{"amount":1,"first":{"kilos":1,"\u212ailo\u017f":-5}}`:      "body.first.kilos",
		`{"amount":1,"lines":[{"kilos":1},{"kilos":1,"Kilos":-5}]}`:  "body.lines[1].kilos",
		`{"amount":1,"by_bay":{"7":{"kilos":1,"Kilos":-5}}}`:         "body.by_bay.7.kilos",
		`{"amount":1,"by_bay":{"7":{"kilos":1},"7":{"kilos":2}}}`:    "body.by_bay.7",
		`{"amount":1,"first":{"kilos":1,"boxes":9},"first":{"x":1}}`: "body.first",
		`{"amount":1,"rate":1e-60}`:                                  "body.rate",
	} {
		assert.Contains(t, c.do("POST /baskets", body).violations(t), field, body)
	}
	assert.JSONEq(t, `{"amount":2,"note":"none","extra":{"a":1,"A":2}}`, c.do("POST /baskets", `{"AMOUNT":2,"extra":{"a":1,"A":2}}`).body,
		"one member in another case is not ambiguous, and a map's keys keep their case")
}

func TestFieldsThatDifferOnlyInCaseEachKeepTheirOwnRules(t *testing.T) {
	type in struct {
		Body struct {
			Lower int `json:"id,omitempty" minimum:"1"`
			Upper int `json:"ID,omitempty" maximum:"-1"`
		}
	}
	c := serveInput(t, func(in in) string { return fmt.Sprint(in.Body) })
	assert.Contains(t, c.do("POST /in", `{"id":1,"ID":-1}`).body, "{1 -1}")
	assert.Equal(t, []string{"body.Id"}, c.do("POST /in", `{"id":1,"Id":-1}`).violations(t))
}

func TestNullIsNoWayAroundARule(t *testing.T) {
	type gift struct {
		_     struct{} `nullable:"true"`
		Cents int      `json:"cents" minimum:"1"`
	}
	type in struct {
		Body struct {
			Lines    []int `json:"lines" minItems:"1"`
			Notes    []int `json:"notes"`
			Declared []int `json:"declared" minItems:"1" nullable:"true"`
			Optional []int `json:"optional,omitempty" minItems:"1"`
			Gift     *gift `json:"gift"`
		}
	}
	c := serveInput(t, func(in) string { return "accepted" })
	const allowed = `"notes":null,"declared":null,"optional":null`
	assert.Contains(t, c.do("POST /in", `{"lines":[1],"gift":null,`+allowed+`}`).body, "accepted")
	assert.Equal(t, []string{"body.lines", "body.gift.cents"}, c.do("POST /in", `{"lines":null,"gift":{"cents":null},`+allowed+`}`).violations(t))
}

func TestARefusedBodyNamesItsFault(t *testing.T) {
	type in struct {
		Body struct {
			Count int       `json:"count"`
			At    time.Time `json:"at,omitzero"`
		}
	}
	c := serveInput(t, func(in) string { return "" })
	for body, fault := range map[string]string{
		`{"count":1,"at":"2026-03-04 10:00:00Z"}`:     "body.at: expected string to be RFC 3339",
		`{"count":1,"at":"2026-03-04T10:00:00+0100"}`: "body.at: expected string to be RFC 3339",
		`{"count":"1"}`:     "body.count: expected integer",
		`{"count":null}`:    "body.count: expected integer",
		`{"count":1.0}`:     "number 1.0 into Go struct field .count",
		`{"count":NaN}`:     "invalid character 'N'",
		`{"count":1,}`:      "invalid character '}'",
		`{"count":1,"x":1}`: "body.x: unexpected property",
		`{}`:                "required property count",
	} {
		assert.ErrorContains(t, c.do("POST /in", body).is(t, http.StatusBadRequest, nil).problem, fault, body)
	}
}

func TestASentZeroBeatsTheDefault(t *testing.T) {
	c := serveBaskets(t)
	const zeros, defaults = `{"kilos":1,"Boxes":0,"wrap":false}`, `{"kilos":1,"boxes":5,"wrap":true}`
	assert.JSONEq(t,
		`{"amount":1,"first":{"kilos":1},"lines":[`+defaults+`,{"kilos":1},`+defaults+`],"by_bay":{"7":{"kilos":1},"8":`+defaults+`}}`,
		c.do("POST /baskets", `{"amount":1,"note":"","first":`+zeros+`,"lines":[{"kilos":1},`+zeros+`,{"kilos":1,"boxes":null}],"by_bay":{"07":`+zeros+`,"8":{"kilos":1}}}`).body)
}

type paging struct {
	Limit  int     `query:"limit" default:"10" maximum:"100"`
	Notify bool    `header:"X-Notify" default:"true"`
	Share  float64 `query:"share" minimum:"0" maximum:"1"`
	IDs    []int   `query:"ids" enum:"1,2"`
	Filter struct {
		Min int `json:"min,omitempty" default:"3"`
	} `query:"filter,deepObject"`
	Body struct {
		Amount int `json:"amount" minimum:"1"`
	}
}

func TestParametersBesideABodyAreBoundAsValidated(t *testing.T) {
	c := serveInput(t, func(in paging) string { return fmt.Sprint(in.Limit, in.Notify, in.Filter, len(in.IDs)) })
	const body = `{"amount":1}`
	assert.Contains(t, c.do("POST /in", body).body, "10 true {3} 0")
	assert.Contains(t, c.do("POST /in?limit=0&filter[min]=0", body, "X-Notify", "false").body, "0 false {0} 0")
	assert.Contains(t, c.do("POST /in?limit=7&limit=500&Limit=500", body).body, "7 true")
	assert.Contains(t, c.do("POST /in?ids=1"+strings.Repeat(",2", 99), body).body, "{3} 100")
	assert.Equal(t, []string{"query.share"}, c.do("POST /in?share=NaN", body).violations(t))
	assert.Equal(t, []string{"query.limit", "body.amount"}, c.do("POST /in?limit=500", `{"amount":0}`).violations(t))
}

type resolvedSplit struct {
	Ways int `json:"ways,omitempty" default:"2"`
}

func (s *resolvedSplit) Resolve(huma.Context) []error {
	if s.Ways == 0 {
		return []error{errors.New("cannot split no ways")}
	}
	return nil
}

func TestAResolverSeesTheZeroThatWasSent(t *testing.T) {
	c := serveInput(t, func(in struct{ Body resolvedSplit }) string { return fmt.Sprint(in.Body) })
	assert.Contains(t, c.do("POST /in", `{}`).body, "{2}")
	assert.ErrorContains(t, c.do("POST /in", `{"ways":0}`).is(t, 400, nil).problem, "cannot split")
}

func TestJSONInAFormIsBoundAsValidated(t *testing.T) {
	type in struct {
		RawBody huma.MultipartFormFiles[struct {
			Line  basketLine `form:"line" contentType:"application/json"`
			Share float64    `form:"share" required:"false" maximum:"1"`
		}]
	}
	c := serveInput(t, func(in in) string { return fmt.Sprint(in.RawBody.Data().Line) })
	post := func(line, share string) answer {
		return c.do("POST /in", url.Values{"line": {line}, "share": {share}}.Encode(), "Content-Type", "application/x-www-form-urlencoded")
	}
	assert.Contains(t, post(`{"kilos":1,"boxes":0}`, "1").body, "{1 0 true}")
	assert.Equal(t, []string{"form.line.kilos"}, post(`{"kilos":1,"Kilos":-5}`, "1").violations(t))
	assert.Equal(t, []string{"form.share"}, post(`{"kilos":1}`, "nan").violations(t))
}

func allocatedBy(run func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestAHugeInvalidRequestIsRefusedInBoundedMemory(t *testing.T) {
	c := serveBaskets(t)
	fill := func(item string) string { return strings.Repeat(item+",", (4<<20-100)/(len(item)+1)) + item }
	for field, body := range map[string]string{
		"body.lines[0]": `{"amount":1,"lines":[` + fill("{}") + `]}`,
		"body.codes[0]": `{"amount":1,"codes":[` + fill(`""`) + `]}`,
		"body.x":        `{"amount":1,` + fill(`"x":0`) + `}`,
	} {
		var got answer
		allocated := allocatedBy(func() { got = c.do("POST /baskets", body) })
		fields := got.violations(t)
		require.Len(t, fields, 20)
		assert.Equal(t, field, fields[0])
		assert.Less(t, allocated, uint64(32<<20), field)
	}

	c, route := serveInput(t, func(paging) string { return "" }), "POST /in?ids=0"+strings.Repeat(",0", 400_000)
	allocated := allocatedBy(func() { assert.Len(t, c.do(route, `{"amount":1}`).violations(t), 20) })
	assert.Less(t, allocated, uint64(32<<20))
}

func TestALongNumberInAnInterfaceIsNotRounded(t *testing.T) {
	type in struct{ Body basket }
	c := serveInput(t, func(in in) string { return fmt.Sprintf("%T %[1]v %T", in.Body.Extra["id"], in.Body.Extra["n"]) })
	assert.Contains(t, c.do("POST /in", `{"amount":1,"extra":{"id":9007199254740993,"n":9007199254740992}}`).body, "json.Number 9007199254740993 float64")

	c = serveBaskets(t, gulohttp.Dedup(dedup.Idempotent()))
	first := c.do("POST /baskets", `{"amount":1,"extra":{"id":9007199254740993}}`)
	assert.True(t, json.Valid([]byte(first.body)))
	assert.Contains(t, first.body, "9007199254740993")
	assert.True(t, c.do("POST /baskets", `{"amount":1,"extra":{"id":9007199254740992}}`).replayed, "stored fingerprints have the rounded number")
}

package console

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/gulobus/gulo/admin"
	"github.com/gulobus/gulo/internal/sagas"
)

const sagasPerPage = 25

type sagasPage struct {
	Filter admin.SagaFilter
	// Stuck comes first, on the first page of a list that is not of stuck instances anyway.
	Stuck, Listed admin.SagaPage
}

// Statuses lists those to choose from.
func (sagasPage) Statuses() []sagas.Status { return sagas.Statuses }

func (c *console) sagas(r *http.Request, query url.Values) (_ view, err error) {
	page := sagasPage{Filter: admin.SagaFilter{Saga: query.Get("saga"), Status: admin.SagaStatus(query.Get("status")), Stuck: query.Get("stuck") == "true"}}
	if query.Has("before") {
		page.Filter.BeforeID, err = parseID(query.Get("before"))
	}
	if err == nil {
		page.Listed, err = c.Admin.Sagas(r.Context(), page.Filter, sagasPerPage)
	}
	if stuck := page.Filter; err == nil && !stuck.Stuck && stuck.BeforeID == 0 {
		stuck.Stuck = true
		page.Stuck, err = c.Admin.Sagas(r.Context(), stuck, sagasPerPage)
	}
	return view{Template: "sagas", Tab: "sagas", Heading: "Sagas", Data: page, Live: true}, err
}

func sagaLink(page string, ref admin.SagaRef) string {
	query := url.Values{"saga": {ref.Saga}, "id": {ref.ID}}
	if ref.Tenant != "" {
		query.Set("tenant", ref.Tenant)
	}
	return page + "?" + query.Encode()
}

func sagaIn(query url.Values) admin.SagaRef {
	return admin.SagaRef{Saga: query.Get("saga"), Tenant: query.Get("tenant"), ID: query.Get("id")}
}

type sagaPage struct {
	admin.SagaDetail
	// Verb is the change to confirm, if any, and Letter the dead letter to skip.
	Verb   string
	Letter int64
}

func (c *console) sagaAsking(verb string) func(*http.Request, url.Values) (view, error) {
	return func(r *http.Request, query url.Values) (_ view, err error) {
		page := sagaPage{Verb: verb}
		page.SagaDetail, err = c.Admin.Saga(r.Context(), sagaIn(query))
		if err == nil && verb == "skip" {
			page.Letter, err = parseID(query.Get("letter"))
			if err == nil && !slices.ContainsFunc(page.Troubles, func(t admin.SagaTrouble) bool { return t.LetterID == page.Letter }) {
				err = fmt.Errorf("dead letter %d was %w among the instance's troubles", page.Letter, admin.ErrNotFound)
			}
		}
		return view{Template: "saga", Tab: "sagas", Heading: page.Saga + " " + page.ID, Data: page, Live: verb == ""}, err
	}
}

func (c *console) abort(r *http.Request, query url.Values) (string, error) {
	ref := sagaIn(query)
	err := c.once(r, func() error { return c.Admin.AbortSaga(r.Context(), ref, "an operator aborted it") }, "aborted a saga", "saga", ref.Saga, "id", ref.ID)
	return sagaLink("saga", ref) + "&done=aborted", err
}

func (c *console) skip(r *http.Request, query url.Values) (string, error) {
	ref := sagaIn(query)
	letter, err := parseID(query.Get("letter"))
	if err == nil {
		err = c.once(r, func() error { return c.Admin.SkipSagaLetters(r.Context(), ref, letter) }, "skipped a saga's dead letter", "saga", ref.Saga, "id", ref.ID, "letter", letter)
	}
	return sagaLink("saga", ref) + "&done=skipped", err
}

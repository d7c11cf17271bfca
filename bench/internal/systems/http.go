package systems

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"

	"github.com/gulobus/gulo/bench/internal/measure"
	"github.com/gulobus/gulo/bench/internal/rig"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	gulohttp "github.com/gulobus/gulo/transports/http"
)

const echoPattern = "POST /echo"

// GuloHTTP is a typed endpoint in front of an Idempotent handler.
func GuloHTTP(ctx context.Context, r *rig.Round) (measure.Service, error) {
	b, err := onPostgres(ctx, r, bus.Options{})
	if err != nil {
		return measure.Service{}, err
	}
	server := gulohttp.NewServer(b, gulohttp.Options{Addr: loopback, Anonymous: true})
	server.Register(gulohttp.Post[echo, echo]("/echo"))
	if err := start(ctx, r, b, echoHandler(r, handlers.Dedup(dedup.Idempotent()))); err != nil {
		return measure.Service{}, err
	}
	return measure.Service{Call: httpClient(r, "http://"+server.Addr().String()), Stored: r.DB.Counter(countClaims)}, nil
}

// BehindHTTP puts a peer behind the same route, on a bare net/http server.
func BehindHTTP(open measure.OpenService) measure.OpenService {
	return func(ctx context.Context, r *rig.Round) (measure.Service, error) {
		service, err := open(ctx, r)
		if err != nil {
			return service, err
		}
		service.Call = serveRoute(r, echoRoute(service.Call))
		return service, nil
	}
}

func echoRoute(call measure.Call) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		var e echo
		err := json.NewDecoder(request.Body).Decode(&e)
		if err == nil {
			e.Text, err = call(request.Context(), request.Header.Get(dedup.DefaultHeader), e.Text)
		}
		switch {
		case errors.Is(err, measure.ErrRefused):
			w.WriteHeader(http.StatusConflict)
		case err != nil:
			http.Error(w, err.Error(), http.StatusInternalServerError)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(e) // the client notices a failure
		}
	})
}

// serveRoute serves route for the round, and returns its client.
func serveRoute(r *rig.Round, route http.Handler) measure.Call {
	mux := http.NewServeMux()
	mux.Handle(echoPattern, route)
	server := httptest.NewServer(mux)
	r.DeferStop(server.Close)
	return httpClient(r, server.URL)
}

func httpClient(r *rig.Round, url string) measure.Call {
	transport := &http.Transport{MaxIdleConnsPerHost: r.Load.Callers, DisableCompression: true}
	r.DeferStop(transport.CloseIdleConnections)
	return func(ctx context.Context, key, text string) (string, error) {
		body, _ := json.Marshal(echo{text}) // a string always encodes
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/echo", bytes.NewReader(body))
		if err != nil {
			return "", err
		}
		request.Header = http.Header{dedup.DefaultHeader: {key}, "Content-Type": {"application/json"}}
		response, err := transport.RoundTrip(request)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		var reply echo
		switch body, err = io.ReadAll(response.Body); {
		case err != nil:
		case response.StatusCode == http.StatusConflict:
			err = measure.ErrRefused
		case response.StatusCode != http.StatusOK:
			err = fmt.Errorf("%s: %s", response.Status, body)
		default:
			err = json.Unmarshal(body, &reply)
		}
		return reply.Text, err
	}
}

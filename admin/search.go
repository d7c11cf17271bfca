package admin

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/inspect"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// followedLeads bounds the ids and keys of each kind that a search follows from what it found first.
const followedLeads = 3

// Findings is all that a search led to. Each list has the newest first.
type Findings struct {
	Claims   []Claim
	Messages []QueuedMessage
	// Letters have only the start of their envelopes, with no body.
	Letters []DeadLetter
	// Sagas has the instance of a message that is parked, too.
	Sagas []SagaInstance
	// More says that some list was cut at the limit.
	More bool
}

// Empty reports whether nothing was found.
func (f Findings) Empty() bool {
	return len(f.Claims)+len(f.Messages)+len(f.Letters)+len(f.Sagas) == 0
}

// Search looks for a key, message id, correlation id, ticket, group or saga id, with or without spaces and
// quotation marks around it, and in lower case too. It then adds what shares a correlation id, a key or a
// saga with what it found. Each list ends at limit. A handled message is no longer stored, so it is not found.
// A key that a policy takes from the body finds its message only once that has failed.
//
// It reads the start of every stored message, and passes over what the stores do not keep.
func (a *Admin) Search(ctx context.Context, pasted string, limit int) (Findings, error) {
	if err := checkLimit(limit); err != nil {
		return Findings{}, err
	}
	terms := text.Spellings(pasted)
	if len(terms) == 0 {
		return Findings{}, message.Errorf(message.InvalidArgument, "search for 1 to %d bytes of text on one line", text.MaxName)
	}
	s := &search{
		Admin: a, limit: min(limit, scanPage), places: []inspect.Place{inspect.Dead, inspect.Queued},
		asked: map[string]bool{}, rows: map[inspect.Place][]inspect.Row{},
	}
	err := s.run(ctx, terms)
	if err != nil {
		return Findings{}, fmt.Errorf("search: %w", err)
	}
	return s.found, nil
}

type search struct {
	*Admin
	limit  int
	found  Findings
	places []inspect.Place
	// rows are the messages so far, and asked the ids and tickets that they were looked up by.
	rows  map[inspect.Place][]inspect.Row
	asked map[string]bool
}

func (s *search) run(ctx context.Context, terms []string) error {
	err := s.needInspection(ctx)
	if err == nil {
		err = s.findMessages(ctx, terms)
	}
	if err != nil && !errors.Is(err, ErrUnsupported) && !errors.Is(err, ErrNoEnvelopes) {
		return err
	}
	for _, key := range withLeads(terms, s.leads(func(head message.Envelope) string { return head.Key })) {
		claims, err := s.FindKey(ctx, key, s.limit+1)
		if err != nil && !errors.Is(err, ErrNoClaims) {
			return err
		}
		s.found.Claims = append(s.found.Claims, claims...)
	}
	s.found.Claims = newestOf(s, s.found.Claims, func(c Claim) int64 { return c.ClaimedAt.UnixMicro() }, func(c Claim) string { return c.ID.String() })
	return nil
}

func (s *search) findMessages(ctx context.Context, terms []string) error {
	var noted []string
	err := s.needRecords(ctx)
	if err == nil {
		noted, err = s.inspection.NotedUnder(ctx, terms, followedLeads)
	}
	if err == nil || errors.Is(err, ErrUnsupported) {
		err = s.findSagas(ctx, terms)
	}
	if err == nil {
		err = s.addRows(ctx, slices.Concat(terms, noted), slices.Concat(terms, s.sagaTickets()))
	}
	if err == nil {
		err = s.addSagasOfRows(ctx)
	}
	if err == nil {
		err = s.addRows(ctx, s.leads(func(head message.Envelope) string { return head.CorrelationID }), s.sagaTickets())
	}
	if err == nil {
		err = s.addSagasOfRows(ctx)
	}
	if err != nil {
		return err
	}
	known, err := s.readRegistered(ctx)
	s.found.Messages = each(s.rows[inspect.Queued], known.messageOf)
	s.found.Letters = each(s.rows[inspect.Dead], func(row inspect.Row) DeadLetter {
		letter := deadLetterOf(durability.DeadLetter{ID: row.ID, Entry: row.Entry, DiedAt: row.At})
		letter.Envelope, letter.Undecodable = row.Head(), nil
		letter.Envelope.ID, letter.Envelope.Body = row.MessageID, nil
		return letter
	})
	return err
}

// addRows finds the messages that have one of ids in their envelopes, or one of tickets.
func (s *search) addRows(ctx context.Context, ids, tickets []string) error {
	ids = slices.DeleteFunc(ids, func(id string) bool { return s.asked[id] })
	tickets = slices.DeleteFunc(tickets, func(ticket string) bool { return s.asked[ticket] })
	if len(ids)+len(tickets) == 0 {
		return nil
	}
	for _, asked := range slices.Concat(ids, tickets) {
		s.asked[asked] = true
	}
	for _, place := range s.places {
		query := inspect.Query{Place: place, Holding: each(ids, inspect.Field), HeadOnly: true, Tickets: tickets, EnvelopeBytes: inspect.HeadBytes}
		rows, err := s.inspection.Rows(ctx, query, scanPage)
		if err != nil {
			return err
		}
		s.found.More = s.found.More || len(rows) == scanPage
		rows = slices.DeleteFunc(rows, func(row inspect.Row) bool {
			head := row.Head()
			return !slices.ContainsFunc([]string{head.ID, head.Key, head.CorrelationID, head.CausationID, head.Group, row.Ticket}, func(id string) bool { return s.asked[id] })
		})
		s.rows[place] = newestOf(s, append(s.rows[place], rows...), func(row inspect.Row) int64 { return row.ID }, func(row inspect.Row) string { return fmt.Sprint(row.ID) })
	}
	return nil
}

func (s *search) allRows() []inspect.Row {
	return slices.Concat(s.rows[inspect.Dead], s.rows[inspect.Queued], s.rows[inspect.Parked])
}

// leads returns the first few values that the messages so far have in a field.
func (s *search) leads(field func(message.Envelope) string) (leads []string) {
	for _, row := range s.allRows() {
		leads = withLeads(leads, []string{field(row.Head())})
	}
	return leads[:min(len(leads), followedLeads)]
}

func withLeads(known, leads []string) []string {
	for _, lead := range leads {
		if text.CheckName(lead) == nil && !slices.Contains(known, lead) {
			known = append(slices.Clip(known), lead)
		}
	}
	return known
}

func (s *search) findSagas(ctx context.Context, ids []string) error {
	for _, id := range ids {
		page, err := s.Sagas(ctx, SagaFilter{ID: id}, s.limit+1)
		if errors.Is(err, ErrNoSagas) {
			return nil
		}
		if err != nil {
			return err
		}
		s.addSagas(page.Instances...)
	}
	s.places = append(s.places, inspect.Parked)
	return nil
}

func (s *search) addSagas(instances ...SagaInstance) {
	s.found.Sagas = newestOf(s, append(s.found.Sagas, instances...),
		func(i SagaInstance) int64 { return i.CreatedAt.UnixMicro() }, func(i SagaInstance) string { return sagas.Identity(i.SagaRef).Key().String() })
}

func (s *search) addSagasOfRows(ctx context.Context) error {
	read := map[sagas.Key]bool{}
	for _, row := range s.allRows() {
		key, _, linked := sagas.ParseTicket(row.Ticket)
		if row.Instance != "" {
			_, err := hex.Decode(key[:], []byte(row.Instance))
			linked = err == nil
		}
		if !linked || read[key] {
			continue
		}
		read[key] = true
		stored, found, err := sagas.StoreOf(s.store).Read(ctx, key)
		if err != nil {
			return err
		}
		if found {
			s.addSagas(sagaInstanceOf(stored.Summary))
		}
	}
	return nil
}

func (s *search) sagaTickets() (tickets []string) {
	for _, instance := range s.found.Sagas[:min(len(s.found.Sagas), followedLeads)] {
		for _, link := range []sagas.Link{sagas.LinkCommand, sagas.LinkTimer, sagas.LinkStep, sagas.LinkTakeover} {
			tickets = append(tickets, sagas.Identity(instance.SagaRef).Key().Ticket(link))
		}
	}
	return tickets
}

// newestOf drops repeats from a list, sorts it, and cuts it at the search's limit.
func newestOf[T any](s *search, list []T, age func(T) int64, identity func(T) string) []T {
	seen := map[string]bool{}
	list = slices.DeleteFunc(list, func(item T) bool {
		repeat := seen[identity(item)]
		seen[identity(item)] = true
		return repeat
	})
	slices.SortStableFunc(list, func(x, y T) int { return cmp.Compare(age(y), age(x)) })
	s.found.More = s.found.More || len(list) > s.limit
	return list[:min(len(list), s.limit)]
}

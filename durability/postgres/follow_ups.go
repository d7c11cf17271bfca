package postgres

import (
	"context"
	"fmt"

	"github.com/gulobus/gulo/durability"
)

var _ durability.FollowUpSettler = (*Store)(nil)

// insertFollowUps locks each envelope, so that the settlement after it finds the same tokens.
var insertFollowUps = forRows(`
	INSERT INTO {schema}.envelopes (` + entryColumns + `, blocked, visible_at)
	SELECT asked.queue, '', asked.name, asked.handler, asked.message_id, '', asked.envelope, false, statement_timestamp()
	FROM (
		SELECT unnest($1::int8[]) AS sequence, unnest($2::int8[]) AS token, unnest($3::text[]) AS queue, unnest($4::text[]) AS name,
			unnest($5::text[]) AS handler, unnest($6::text[]) AS message_id, unnest($7::bytea[]) AS envelope
	) AS asked, LATERAL (
		SELECT FROM {schema}.envelopes WHERE sequence = asked.sequence AND token = asked.token LIMIT 1 FOR UPDATE
	) AS locked`)

// SettleWithFollowUps implements durability.FollowUpSettler.
func (s *Store) SettleWithFollowUps(ctx context.Context, settlements []durability.Settlement, followUps []durability.Entry) ([]bool, error) {
	if len(followUps) != len(settlements) {
		return nil, fmt.Errorf("there are %d follow-ups for %d settlements", len(followUps), len(settlements))
	}
	followUps = s.storable.entries(followUps)
	b := s.newBulk()
	b.waitLongerForLocks()
	b.add(insertFollowUps, len(followUps), nil, nil)
	addInts(b, settlements, func(s *durability.Settlement) int64 { return s.Sequence })
	addInts(b, settlements, func(s *durability.Settlement) int64 { return s.Token })
	addTexts(b, followUps, func(e *entry) string { return e.Queue })
	addTexts(b, followUps, func(e *entry) string { return e.Name })
	addTexts(b, followUps, func(e *entry) string { return e.Handler })
	addTexts(b, followUps, func(e *entry) string { return e.MessageID })
	addBytes(b, followUps, func(e *entry) []byte { return e.Envelope })
	leased, err := s.settleIn(ctx, b, settlements)
	if err == nil {
		s.announcer.announceEntries(followUps)
	}
	return leased, err
}

package engine

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/headgate-go/headgate/internal/store"
)

// Errors of Node.Redeem.
var (
	ErrBadTicket     = errors.New("the ticket was not issued by this fleet")
	ErrTicketExpired = errors.New("the ticket has expired")
	ErrTicketUsed    = errors.New("the ticket has already been used")
)

const (
	// A ticket's version says whether its fingerprints are encrypted.
	plainTicket, concealedTicket = 1, store.TicketVersion
	// withCalendars is added to the version of a ticket that has a charge with a time
	// zone or KeepUsage. Earlier releases, which have neither, refuse such a ticket.
	withCalendars = 1 << 7
	// signatureSize is HMAC-SHA-256 cut to 128 bits.
	signatureSize = 16
)

// A ticket is a ticketHead, a ticketCharge for each charge, its calendars if it has
// any, the note, and the signature of all that.
type ticketHead struct {
	Version uint8
	Charges uint16
	Expires int64
	// Serial is the issuing node's number, and the ticket's there.
	Serial [2]uint64
}

type ticketCharge struct {
	Params  ticketParams
	Key     [2]uint64
	Amount  float64
	Receipt receipt
}

var ticketText = base64.RawURLEncoding.Strict()

// Ticket hands the settlement of charges to any node. See limit.Node.Ticket.
func (n *Node) Ticket(charges []Charge, note []byte, ttl time.Duration) string {
	head := ticketHead{
		Version: n.ticketVersion(),
		Charges: uint16(len(charges)),
		Expires: time.Now().Add(ttl).UnixMicro(),
		Serial:  [2]uint64{n.serial, n.tickets.Add(1)},
	}
	if slices.ContainsFunc(charges, func(c Charge) bool { return c.Limiter.rule.Zone != nil || c.Limiter.rule.KeepUsage }) {
		head.Version |= withCalendars
	}
	s := n.currentSigner()
	w := s.writers.Get().(*ticketWriter)
	defer s.writers.Put(w)
	body := head.appendTo(w.body[:0])
	var keys keyCipher
	if head.Version&^withCalendars != plainTicket {
		keys = s.keys
	}
	for i := range charges {
		c := &charges[i]
		key := keys.encrypt(c.Key)
		stored := ticketCharge{ticketParamsOf(&c.Limiter.params), [2]uint64{key.hi, key.lo}, c.Amount, c.Limiter.ticketReceipt(c.receipt)}
		body = stored.appendTo(body)
		if c.receipt.Source == fromStore && c.Limiter.isEventual() {
			n.fleet.reportNow(c.id()) // or another node's refund could reach the store first
		}
		c.receipt.Source = fromNowhere
		c.noteSerial(head.Serial)
	}
	if head.Version&withCalendars != 0 {
		body = appendCalendars(body, charges)
	}
	return w.signAndEncode(append(body, note...))
}

// ticketVersion conceals fingerprints that no secret protects, unless a node
// in the fleet could not read that.
func (n *Node) ticketVersion() uint8 {
	if n.secret != "" || n.roster != nil && n.roster.TicketVersion() < concealedTicket {
		return plainTicket
	}
	return concealedTicket
}

// ticketCipher has another key than Conceal does, so that whoever can get a
// ticket for a guess learns nothing about the fingerprints in logs.
func ticketCipher(version uint8, signingKey []byte) keyCipher {
	if version&^withCalendars == plainTicket {
		return keyCipher{}
	}
	return newKeyCipher(sha256.Sum256(signingKey))
}

// Redeem opens a ticket, once in the whole fleet. See limit.Node.Redeem.
func (n *Node) Redeem(ctx context.Context, ticket string) (charges []Charge, note []byte, err error) {
	body, signingKey := n.verify(ticket)
	var head ticketHead
	size, err := binary.Decode(body, binary.LittleEndian, &head)
	version := head.Version &^ withCalendars
	if signingKey == nil || err != nil || version != plainTicket && version != concealedTicket {
		return nil, nil, ErrBadTicket
	}
	stored := make([]ticketCharge, head.Charges)
	more, err := binary.Decode(body[size:], binary.LittleEndian, stored)
	if err != nil {
		return nil, nil, ErrBadTicket
	}
	terms, note, err := readParams(stored, head.Version, body[size+more:])
	if err != nil {
		return nil, nil, ErrBadTicket
	}
	left := head.Expires - time.Now().UnixMicro()
	if left <= -lateDebits {
		return nil, nil, ErrTicketExpired
	}
	r := n.claim(ctx, head.Serial, left)
	if r == nil {
		return nil, nil, ErrTicketUsed
	}
	charges = make([]Charge, len(stored))
	keys := ticketCipher(head.Version, signingKey)
	for i, s := range stored {
		charges[i] = Charge{Limiter: n.limiter(terms[i], s.quota()), Key: keys.decrypt(Key{s.Key[0], s.Key[1]}), Amount: s.Amount}
		charges[i].ChargeState = ChargeState{receipt: s.Receipt, ticket: r}
	}
	if r.late {
		err = ErrTicketExpired
	}
	return charges, note, err
}

// signingKeys returns the keys that tickets may be signed with, the current one first.
func (n *Node) signingKeys() [2][]byte {
	if n.fleet == nil {
		return [2][]byte{n.ownSigningKey[:]}
	}
	// The fleet key keeps other namespaces' tickets out, and the secret those
	// of whoever can read the store.
	shared := n.fleet.backend.FleetKey()
	return [2][]byte{append(shared[:], n.secret...), append(n.ownSigningKey[:], n.secret...)}
}

func sign(key, body []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write(body)
	return mac.Sum(nil)[:signatureSize]
}

// verify returns the signed part of a ticket and the key that signed it, or nil.
func (n *Node) verify(ticket string) (body, signingKey []byte) {
	raw, err := ticketText.DecodeString(ticket)
	if err != nil || len(raw) < signatureSize {
		return nil, nil
	}
	body = raw[:len(raw)-signatureSize]
	for _, key := range n.signingKeys() {
		if key != nil && hmac.Equal(raw[len(body):], sign(key, body)) {
			return body, key
		}
	}
	return nil, nil
}

// A ticket has no field for a rate charge's quota, and its layout is fixed. So
// the quota travels as the Holder, which only slots use. A real Holder is odd.

func (l *Limiter) ticketReceipt(r receipt) receipt {
	if l.params.Slots == 0 {
		r.Holder = uint64(l.quota) << 1
	}
	return r
}

func (c ticketCharge) quota() store.Quota {
	if c.Params.Slots > 0 || c.Receipt.Holder&1 != 0 {
		return store.WholeBucket
	}
	return store.Quota(c.Receipt.Holder >> 1)
}

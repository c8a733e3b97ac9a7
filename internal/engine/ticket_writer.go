package engine

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"math"
	"sync"
)

// A ticket is written for every call of the decision API under a limit that settles.
// This file keeps reflection and the setting up of keys out of that.

// signer is what is derived from one signing key.
type signer struct {
	// fleetKey is that from which the signing key came, if there is a fleet.
	fleetKey [32]byte
	keys     keyCipher
	writers  sync.Pool
}

func (n *Node) currentSigner() *signer {
	var fleetKey [32]byte
	if n.fleet != nil {
		fleetKey = n.fleet.backend.FleetKey()
	}
	if s := n.signer.Load(); s != nil && s.fleetKey == fleetKey {
		return s
	}
	signingKey := n.signingKeys()[0]
	s := &signer{fleetKey: fleetKey, keys: ticketCipher(concealedTicket, signingKey)}
	s.writers.New = func() any { return &ticketWriter{mac: hmac.New(sha256.New, signingKey)} }
	n.signer.Store(s)
	return s
}

// ticketWriter is the memory for writing one ticket at a time.
type ticketWriter struct {
	mac        hash.Hash
	body, text []byte
}

func (w *ticketWriter) signAndEncode(body []byte) string {
	w.mac.Reset()
	w.mac.Write(body)
	w.body = w.mac.Sum(body)[:len(body)+signatureSize]
	w.text = ticketText.AppendEncode(w.text[:0], w.body)
	return string(w.text)
}

// appendTo writes what binary.Decode reads.
func (h *ticketHead) appendTo(b []byte) []byte {
	b = binary.LittleEndian.AppendUint16(append(b, h.Version), h.Charges)
	return appendWords(b, uint64(h.Expires), h.Serial[0], h.Serial[1])
}

// appendTo writes what binary.Decode reads.
func (c *ticketCharge) appendTo(b []byte) []byte {
	p := &c.Params
	b = append(appendWords(b, p.Identity), byte(p.Algorithm), p.Months)
	b = appendWords(b, math.Float64bits(p.N), uint64(p.Period), math.Float64bits(p.Capacity), uint64(p.Origin))
	b = appendWords(b, uint64(p.Slots), uint64(p.ExpectedKeys), math.Float64bits(p.Tolerance))
	b = appendWords(b, c.Key[0], c.Key[1], math.Float64bits(c.Amount))
	return appendWords(append(b, byte(c.Receipt.Source)), uint64(c.Receipt.At), c.Receipt.Holder)
}

func appendWords(b []byte, words ...uint64) []byte {
	for _, word := range words {
		b = binary.LittleEndian.AppendUint64(b, word)
	}
	return b
}

package engine

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/maphash"
	"sync"
	"unsafe"

	"github.com/dchest/siphash"
)

// Key is the fingerprint of a key's value. The value may be a secret, so the
// fingerprint is all that the store ever sees. Log it through Node.Conceal.
type Key struct{ hi, lo uint64 }

// hashKeyOf returns the key of SipHash for a secret. It is part of the stored format.
func hashKeyOf(secret string) [2]uint64 {
	sum := sha256.Sum256([]byte("headgate key 1\x00" + secret))
	return [2]uint64{binary.LittleEndian.Uint64(sum[:]), binary.LittleEndian.Uint64(sum[8:])}
}

// Key is limit.Node.Key.
func (n *Node) Key(value string) Key {
	hi, lo := siphash.Hash128(n.hashKey[0], n.hashKey[1], unsafe.Slice(unsafe.StringData(value), len(value)))
	return Key{hi, lo}
}

var privateSeed = maphash.MakeSeed()

// key is Node.Key. A private limiter uses a hash that takes a fifth of the
// time. Its seed is random, so callers still cannot choose keys that collide.
func (l *Limiter) key(value string) Key {
	if l.private {
		return Key{lo: maphash.String(privateSeed, value)}
	}
	return l.node.Key(value)
}

// Sum64 returns 64 uniform bits of the fingerprint, for use as a hash.
func (k Key) Sum64() uint64 { return k.lo }

// String returns the fingerprint as 32 hexadecimal digits.
func (k Key) String() string {
	text, _ := k.MarshalText()
	return string(text)
}

// AppendText appends what String returns.
func (k Key) AppendText(b []byte) ([]byte, error) {
	var raw [16]byte
	binary.BigEndian.PutUint64(raw[:8], k.hi)
	binary.BigEndian.PutUint64(raw[8:], k.lo)
	return hex.AppendEncode(b, raw[:]), nil
}

// MarshalText returns what String does.
func (k Key) MarshalText() ([]byte, error) { return k.AppendText(nil) }

// UnmarshalText reads what MarshalText wrote.
func (k *Key) UnmarshalText(text []byte) error {
	raw, err := hex.DecodeString(string(text))
	if err != nil || len(raw) != 16 {
		return fmt.Errorf("a fingerprint is 32 hexadecimal digits, not %.40q", text)
	}
	*k = Key{binary.BigEndian.Uint64(raw), binary.BigEndian.Uint64(raw[8:])}
	return nil
}

// Without a secret, anyone can compute the fingerprint of a guess, such as each
// IPv4 address in turn. Stored buckets are named by it, so it cannot change.
// Instead, a fingerprint that is shown is encrypted with the fleet's random key.

// maxCiphers bounds the fleet keys that a node remembers. It gets another when
// it first reaches its store, and if the store loses its data.
const maxCiphers = 4

// processKey stands in for the fleet's key on a node that has neither a store
// nor a state directory.
var processKey = sync.OnceValue(func() (key [32]byte) {
	_, _ = rand.Read(key[:]) // never fails
	return key
})

// keyCipher encrypts a fingerprint, which is one block of AES. The zero value
// leaves it as it is.
type keyCipher struct {
	source [32]byte
	block  cipher.Block
}

func newKeyCipher(source [32]byte) keyCipher {
	key := sha256.Sum256(append([]byte("headgate shown fingerprint 1\x00"), source[:]...))
	block, _ := aes.NewCipher(key[:]) // fails only for a key of another size
	return keyCipher{source, block}
}

// blocks spares a denial the allocation that calling a cipher.Block would cost.
var blocks = sync.Pool{New: func() any { return new([aes.BlockSize]byte) }}

func (c keyCipher) encrypt(k Key) Key { return c.apply(cipher.Block.Encrypt, k) }
func (c keyCipher) decrypt(k Key) Key { return c.apply(cipher.Block.Decrypt, k) }

func (c keyCipher) apply(direction func(b cipher.Block, dst, src []byte), k Key) Key {
	if c.block == nil {
		return k
	}
	block := blocks.Get().(*[aes.BlockSize]byte)
	defer blocks.Put(block)
	binary.BigEndian.PutUint64(block[:8], k.hi)
	binary.BigEndian.PutUint64(block[8:], k.lo)
	direction(c.block, block[:], block[:])
	return Key{binary.BigEndian.Uint64(block[:8]), binary.BigEndian.Uint64(block[8:])}
}

// ciphers returns the cipher of the fleet's key, and then those of its earlier ones.
func (n *Node) ciphers() []keyCipher {
	source := n.ownKey
	if n.fleet != nil {
		source = n.fleet.backend.FleetKey()
	}
	known := n.knownCiphers.Load()
	if known != nil && (*known)[0].source == source {
		return *known
	}
	next := []keyCipher{newKeyCipher(source)}
	if known != nil {
		next = append(next, (*known)[:min(len(*known), maxCiphers-1)]...)
	}
	n.knownCiphers.CompareAndSwap(known, &next)
	return next
}

// Conceal returns a fingerprint in a form that is safe to log, because it
// cannot be tested against guesses. Nodes on one store agree on it. With
// Options.Secret it is k itself.
func (n *Node) Conceal(k Key) Key {
	if n.secret != "" {
		return k
	}
	return n.ciphers()[0].encrypt(k)
}

// Reveal undoes Conceal. The first key that it returns is right unless the
// store's random key has changed since; the others are for the earlier ones,
// and for a fingerprint that was never concealed.
func (n *Node) Reveal(shown Key) []Key {
	var keys []Key
	if n.secret == "" {
		for _, c := range n.ciphers() {
			keys = append(keys, c.decrypt(shown))
		}
	}
	return append(keys, shown)
}

package engine

import (
	"bytes"
	"encoding/binary"
	"testing"
)

func TestTicketsAreWrittenAsTheyAreRead(t *testing.T) {
	for _, part := range []interface{ appendTo([]byte) []byte }{new(ticketHead), new(ticketCharge)} {
		want := make([]byte, binary.Size(part))
		for i := range want {
			want[i] = byte(i + 1)
		}
		if _, err := binary.Decode(want, binary.LittleEndian, part); err != nil {
			t.Fatal(err)
		}
		if got := part.appendTo(nil); !bytes.Equal(got, want) {
			t.Errorf("%T: got %x, want %x", part, got, want)
		}
	}
}

package rlsgrpc

import (
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
)

// codec is gRPC's codec for protobuf, except that a message may read its own encoding, or have it ready.
type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(proto.Name)} }

// wireUnmarshaler must keep no reference to what it is given.
type wireUnmarshaler interface{ UnmarshalWire(encoded []byte) error }

// wireMessage is a message that is already encoded, and never changes.
type wireMessage interface{ Wire() []byte }

func (c codec) Marshal(message any) (mem.BufferSlice, error) {
	if ready, ok := message.(wireMessage); ok {
		return mem.BufferSlice{mem.SliceBuffer(ready.Wire())}, nil
	}
	return c.CodecV2.Marshal(message)
}

func (c codec) Unmarshal(data mem.BufferSlice, into any) error {
	message, ok := into.(wireUnmarshaler)
	if !ok {
		return c.CodecV2.Unmarshal(data, into)
	}
	whole := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer whole.Free()
	return message.UnmarshalWire(whole.ReadOnlyData())
}

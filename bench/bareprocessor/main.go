// Bareprocessor is an external processor that answers each of Envoy's messages and
// does nothing else. Its gRPC server and its garbage collector are tuned as
// Headgate's are, so that the difference between the two is Headgate's own work.
package main

import (
	"log"
	"net"
	"os"
	"runtime"

	extprocpb "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc"
)

type processor struct{}

func (processor) Process(stream extprocpb.ExternalProcessor_ProcessServer) error {
	for {
		m, err := stream.Recv()
		if err != nil {
			return nil
		}
		var reply extprocpb.ProcessingResponse
		switch m.Request.(type) {
		case *extprocpb.ProcessingRequest_RequestHeaders:
			reply.Response = &extprocpb.ProcessingResponse_RequestHeaders{RequestHeaders: &extprocpb.HeadersResponse{}}
		case *extprocpb.ProcessingRequest_ResponseHeaders:
			reply.Response = &extprocpb.ProcessingResponse_ResponseHeaders{ResponseHeaders: &extprocpb.HeadersResponse{}}
		case *extprocpb.ProcessingRequest_ResponseBody:
			reply.Response = &extprocpb.ProcessingResponse_ResponseBody{ResponseBody: &extprocpb.BodyResponse{}}
		}
		if err := stream.Send(&reply); err != nil {
			return err
		}
	}
}

func main() {
	ballast := make([]byte, 32<<20)
	defer runtime.KeepAlive(ballast)
	l, err := net.Listen("tcp", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	s := grpc.NewServer(grpc.NumStreamWorkers(256), grpc.StaticStreamWindowSize(1<<20), grpc.StaticConnWindowSize(1<<20))
	extprocpb.RegisterExternalProcessorServer(s, processor{})
	log.Fatal(s.Serve(l))
}

package redisstore

import (
	"slices"
	"testing"
	"time"

	"github.com/headgate-go/headgate/internal/store"
	"github.com/headgate-go/headgate/internal/testkit/redistest"
)

func TestNodesExchangeSummariesQuestionsAndHistory(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	writer, reader := join(t, server.URL(), Options{}), join(t, server.URL(), Options{})
	exchange := func(r store.SummaryRequest) store.SummaryReply {
		t.Helper()
		reply, err := reader.ExchangeSummaries(t.Context(), r)
		if err != nil {
			t.Fatal(err)
		}
		return reply
	}

	var first store.SummaryReply
	redistest.Await(t, "the summary", func() bool {
		writer.PublishSummary([]byte("\x00one"))
		first = exchange(store.SummaryRequest{Question: []byte("who?"), History: map[int][]byte{3: []byte("page")}})
		return len(first.Summaries) > 0
	})
	writer.takeSummary()
	if s := first.Summaries[writer.self.ID]; string(s.Data) != "\x00one" || s.Age < 0 || s.Age > 5*time.Second || len(first.History) != 0 {
		t.Errorf("read %+v", first)
	}
	redistest.Await(t, "the question and the writer's new description", func() bool {
		reports := slices.ContainsFunc(reader.Members(), func(m store.Member) bool { return m.Reports && !m.Self })
		return reports && string(writer.Question()) == "who?"
	})

	<-writer.NextHeartbeat()
	later := exchange(store.SummaryRequest{After: exchange(store.SummaryRequest{}).Now, ReadHistory: true})
	if len(later.Summaries) != 0 || len(later.History) != 1 || string(later.History[0].Data) != "page" {
		t.Errorf("later, read %+v", later)
	}
}

func TestTheSummaryOfANodeLongGoneIsDeleted(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	n := join(t, server.URL(), Options{})
	key := n.prefix + "fleet"
	server.Do("HSET", key, "summary:gone", "\x00\x00\x00\x00\x00\x00\x00\x00written at time zero")
	reply, err := n.ExchangeSummaries(t.Context(), store.SummaryRequest{})
	if err != nil || len(reply.Summaries) != 0 || server.Int("HEXISTS", key, "summary:gone") != 0 {
		t.Errorf("read %+v, %v", reply, err)
	}
}

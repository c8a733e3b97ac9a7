package metrics

import "github.com/headgate-go/headgate/cmd/headgate/internal/node/accesslog"

var accessLogLines = describe("access_log_lines_total", "Lines of the access log, written or dropped.", "result")

func collectAccessLog(out sink, log *accesslog.Log) {
	if log == nil {
		return
	}
	written, dropped := log.Lines()
	out.counter(accessLogLines, written, "written")
	out.counter(accessLogLines, dropped, "dropped")
}

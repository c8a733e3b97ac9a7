// Package wiretest has what fuzz tests of HTTP/1 need: messages, usual and hostile,
// and a client that sends any bytes.
package wiretest

import "strings"

// crlf gives each text the line ends of HTTP. A tilde stands for a bare LF.
func crlf(texts ...string) []string {
	replacer := strings.NewReplacer("\n", "\r\n", "~", "\n")
	for i, text := range texts {
		texts[i] = replacer.Replace(text)
	}
	return texts
}

const (
	get      = "GET / HTTP/1.1\nHost: a\n"
	post     = "POST /p HTTP/1.1\nHost: a\n"
	chunked  = "Transfer-Encoding: chunked\n"
	smuggled = "GET /smuggled HTTP/1.1\nHost: a\n\n" // 35 bytes
	ok       = "HTTP/1.1 200 OK\n"
)

// Requests are what a client may send on one connection.
var Requests = crlf(
	get+"\n",
	"HEAD /a/b?c=d&e HTTP/1.1\nhost: a.example:80\nx-api-KEY:\t k \nAccept: a\naccept: b\nEmpty:\n\n",
	"GET /a%2Fb/%zz HTTP/1.1\nHost: a\n\n",
	"GET /a%2Fb/é|{}?%zz;é HTTP/1.1\nHost: [::1]:80\n\n",
	"GET //a/b? HTTP/1.1\nHost: a\n\nGET /a?? HTTP/1.1\nHost: a\n\n",
	"GET /a/../deny HTTP/1.1\nHost: a\n\nGET /a#b HTTP/1.1\nHost: a\n\n",
	"GET /deny HTTP/1.1\nHost: a\nOrigin: https://b\n\nHEAD /%64eny HTTP/1.1\nHost: a\n\n",
	"GET /?key=deny HTTP/1.1\nHost: a\n\n"+get+"Cookie: key=deny\n\n"+get+"x_key: deny\n\n",
	"POST /deny HTTP/1.1\nHost: a\nContent-Type: application/grpc-web\nContent-Length: 35\n\n"+smuggled,
	get+"Connection: close\n\n"+smuggled,
	get+"Connection: keep-alive, X-Hop, host, content-length\nX-Hop: 1\nKeep-Alive: 5\nTe: trailers, gzip\nContent-Length: 35\n\n"+smuggled,
	get+"X-Forwarded-For: 192.0.2.1\nForwarded: for=a\nX-Real-IP: b\nX-Forwarded-Host: c\nHeadgate-Units: 0\nCDN-Loop: other\n\n",
	get+"User-Agent: a\nUser-Agent: b\nPragma: no-cache\nProxy-Authorization: x\n\n"+get+"User-Agent:\n\n",
	get+"Cookie: "+strings.Repeat("c", 5000)+"\n\n"+get+"\n",
	get+strings.Repeat("A: b\n", 201)+"\n",
	get+"Host: b\n\n",
	"GET / HTTP/1.1\n\n",
	"GET / HTTP/1.1\nHost:\n\nGET / HTTP/1.1\nHost: a b\n\n",
	"GET http://b/c?d HTTP/1.1\nHost: a\n\n"+get+"\n",
	"OPTIONS * HTTP/1.1\nHost: a\n\nCONNECT a:80 HTTP/1.1\nHost: a\n\n",
	"GET / HTTP/1.0\nConnection: keep-alive\n\n"+get+"\nGET / HTTP/1.0\n\n",
	"GET / HTTP/1.2\nHost: a\n\nget  / HTTP/1.1\nHost: a\n\n",
	"\n"+get+"\n",
	"GET / HTTP/1.1~Host: a~~"+get+"\n",
	get+"A: b\n c\n\n",
	get+"A: b\rContent-Length: 35\n\n"+smuggled,
	get+"A: b~Content-Length: 35\n\n"+smuggled,
	get+"A: \x00\n\n",
	get+"Upgrade: h2c\nConnection: Upgrade\n\n"+get+"Upgrade: websocket\nConnection: Upgrade\n\n"+get+"\n",
	post+"\nDELETE / HTTP/1.1\nHost: a\nContent-Length: 0\n\n",
	post+"Content-Length: 2\n\nhi\n"+get+"\n",
	post+"Content-Length: 002\n\nhi\n\n\n"+get+"\n",
	post+"Content-Length: 20000\n\n"+strings.Repeat("x", 20000)+get+"\n",
	post+"Content-Length: 9000\n\n"+strings.Repeat("x", 9000)+get+"\n",
	post+"Content-Length: 100\n\nshort",
	post+"Content-Length: 2\nExpect: 100-continue\n\nhi"+get+"\n",
	post+"Content-Length: 0\nContent-Length: 35\n\n"+smuggled,
	post+"Content-Length: 35\nContent-Length: 35\n\n"+smuggled,
	post+"Content-Length: +35\n\n"+smuggled,
	post+"Content-Length : 35\n\n"+smuggled,
	post+"Content_Length: 35\n\n"+smuggled,
	post+"Content-Length: 18446744073709551651\n\n"+smuggled,
	post+chunked+"\n23\n"+smuggled+"\n0\n\n"+get+"\n",
	post+chunked+"\n0\n\n"+post+chunked+"\n0\n\n\n\n\n"+get+"\n",
	post+chunked+"Trailer: Sum\n\n2\nhi\n0\nSum: 7\n\n"+get+"\n",
	post+chunked+"\n2;a=b\nhi\n0\n\n"+get+"\n",
	post+chunked+"\n2~hi\n0\n\n"+get+"\n",
	post+chunked+"\n00000000000000002\nhi\n0\n\n"+get+"\n",
	post+chunked+"\n2\nhiXX0\n\n"+smuggled,
	post+chunked+"\n0\nA: b~~"+smuggled,
	post+chunked+"Content-Length: 40\n\n0\n\n"+smuggled,
	post+"Transfer-Encoding: Chunked\n\n0\n\n"+get+"\n",
	post+"Transfer-Encoding: gzip, chunked\n\n0\n\n"+smuggled,
	"POST / HTTP/1.0\nConnection: keep-alive\n"+chunked+"\n0\n\n"+smuggled,
)

// Responses are what an upstream may answer to one request.
var Responses = crlf(
	ok+"Content-Length: 2\ncontent-TYPE: text/plain\nSet-Cookie: a\nSet-Cookie: b\nDate: today\n\nok",
	ok+"Content-Length: 6\nConnection: keep-alive\nKeep-Alive: timeout=5\nPragma: no-cache\n\n<html>",
	ok+"Content-Length: 2\nConnection: close\nHeadgate-Rows: 3\nRateLimit: \"a\";r=0\n\nok",
	ok+"Content-Length: 2\nConnection: X-Hop, Content-Length\nX-Hop: 1\nUpgrade: a\n\nok",
	ok+"Content-Length: 2\n\nok"+ok+"Content-Length: 2\n\nno",
	ok+"Content-Length: 0\n\n",
	ok+"Content-Length: 9\n\nshort",
	ok+"Content-Length: 40000\n\n"+strings.Repeat("x", 40000),
	ok+"Content-Length: 2\nLong: "+strings.Repeat("x", 20000)+"\n\nok",
	ok+"Content-Length: 1\nContent-Length: 2\n\nok",
	ok+"Content-Length: 2\nContent-Length: 2\n\nok",
	ok+"Content-Length: -2\n\nok",
	ok+"Content-Length : 2\n\nok",
	ok+"Content-Length: 2\nA: b\n c\nD: e~\nok",
	ok+"Content-Length: 2\nA: b\rSet-Cookie: c\n\nok",
	ok+"\nuntil the end",
	ok+chunked+"\n2\nok\n1;a=b\n!\n0\n\n",
	ok+chunked+"\n0\n\n",
	ok+chunked+"Content-Type: text/event-stream\n\n9\ndata: 1~~\n",
	ok+chunked+"Trailer: Sum, Headgate-Rows\n\n2\nok\n0\nSum: 7\nHeadgate-Rows: 1\n\n",
	ok+chunked+"Trailer: Sum\n\n2\nok\n0\nOther: 7\n\n",
	ok+chunked+"\n2\nok\n0\nSum: 7\nContent-Length: 1\n\n",
	ok+chunked+"\n2\nok\n0\nSum",
	ok+chunked+"\n2~ok\n0\n\n",
	ok+chunked+"Content-Length: 1\n\n2\nok\n0\n\n",
	ok+"Transfer-Encoding: gzip\n\nok",
	"HTTP/1.1 204 No Content\nContent-Length: 2\n\nok",
	"HTTP/1.1 304 \n"+chunked+"Content-Type: a/b\nEtag: \"a\"\n\n",
	"HTTP/1.1 404\nContent-Length: 2\n\nno",
	"HTTP/1.1 999 \x00\nContent-Length: 2\n\nno",
	"HTTP/1.1 099 Low\nContent-Length: 2\n\nno",
	"HTTP/1.1 103 Early Hints\nLink: </a>\nHeadgate-Rows: 1\n\nHTTP/1.1 100 Continue\n\n"+ok+"Content-Length: 6\n\n<html>",
	"HTTP/1.1 101 Switching Protocols\nConnection: Upgrade\nUpgrade: websocket\n\n",
	"HTTP/1.0 200 OK\nContent-Length: 2\n\nok",
	"HTTP/1.0 200 OK\nConnection: keep-alive\n"+chunked+"\n2\nok\n0\n\n",
	"junk\n\n",
	"",
)

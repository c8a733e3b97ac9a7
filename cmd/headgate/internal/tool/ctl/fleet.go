package ctl

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strconv"
	"time"

	"github.com/alecthomas/kong"

	"github.com/headgate-go/headgate/cmd/headgate/internal/front/admin"
)

// A search is repeated every findPause until all nodes have answered, for at most findPatience.
const findPause, findPatience = 500 * time.Millisecond, 8 * time.Second

type nodeFlag struct {
	Node nodeName `placeholder:"ID" help:"Show one node, by its id or host. Alone, it means the node that --admin names."`
}

func (f nodeFlag) query() url.Values {
	return url.Values{"node": {cmp.Or(string(f.Node), admin.AllNodes)}}
}

// nodeName is the value of a flag that may be given without one.
type nodeName string

// Decode is called by kong.
func (n *nodeName) Decode(ctx *kong.DecodeContext) error {
	*n = admin.ThisNode
	if !ctx.Scan.Peek().IsValue() {
		return nil
	}
	return ctx.Scan.PopValueInto("node", (*string)(n))
}

type statusCommand struct{ nodeFlag }

func (s *statusCommand) Run(ctx context.Context, k *kong.Context, c *Command) error {
	return show(ctx, k, c, "status?"+s.query().Encode(), nil, printStatus)
}

type topCommand struct {
	Count int    `short:"n" default:"20" help:"How many callers to show."`
	Limit string `placeholder:"NAME" help:"Show only the callers of this limit."`
	nodeFlag
}

func (t *topCommand) Run(ctx context.Context, k *kong.Context, c *Command) error {
	query := t.query()
	query.Set("count", strconv.Itoa(t.Count))
	query.Set("limit", t.Limit)
	return show(ctx, k, c, "top?"+query.Encode(), nil, printTop)
}

type findCommand struct {
	Caller  []string          `arg:"" help:"A key value, a fingerprint or its first 8 digits, or every ATTR=VALUE of a limit's key."`
	request admin.FindRequest // set by Validate
}

// Validate is called by kong.
func (f *findCommand) Validate() (err error) {
	switch len(f.Caller) {
	case 0:
		return errors.New("give a key value or a fingerprint")
	case 1:
		f.request.Text = f.Caller[0]
	default:
		f.request.Attributes, err = parseAttributes(f.Caller)
	}
	return err
}

func (f *findCommand) Run(ctx context.Context, k *kong.Context, c *Command) error {
	deadline := time.Now().Add(findPatience)
	for {
		found, err := fetch[admin.Found](ctx, c, "find", f.request)
		if err != nil {
			return err
		}
		if found.Waiting == 0 || time.Now().After(deadline) {
			return write(k, c, found, printFound)
		}
		time.Sleep(findPause)
	}
}

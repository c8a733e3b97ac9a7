//go:build clients

package models

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
)

func TestTheGoSDKsWorkThroughTheProxy(t *testing.T) {
	t.Parallel()
	testSDK(t, func(t *testing.T, c call) result {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		g := &goCall{call: c, ctx: ctx, cancel: cancel}
		err := map[string]func() error{"chat": g.chat, "responses": g.respond, "embeddings": g.embed, "messages": g.message}[c.API]()
		if e, ok := errors.AsType[*openai.Error](err); ok {
			return result{Status: e.StatusCode, Type: e.Type, Message: e.Message}
		}
		if e, ok := errors.AsType[*anthropic.Error](err); ok {
			var body anthropic.ErrorResponse
			if err := json.Unmarshal([]byte(e.RawJSON()), &body); err != nil {
				t.Fatal(err)
			}
			return result{Status: e.StatusCode, Type: body.Error.Type, Message: body.Error.Message}
		}
		if err != nil && (!c.Cancel || !errors.Is(err, context.Canceled)) {
			t.Fatal(err)
		}
		return g.result
	})
}

type goCall struct {
	call
	result
	ctx    context.Context
	cancel context.CancelFunc
}

func (g *goCall) received(word string) {
	g.Text += word
	switch {
	case word == "":
	case g.Cancel:
		g.cancel()
	case g.Ack != "":
		if res, err := http.Get(g.Ack); err == nil { // The stand-in reports one that is missing.
			res.Body.Close()
		}
	}
}

func (g *goCall) openAI() *openai.Client {
	return new(openai.NewClient(option.WithBaseURL(g.URL+"/v1"), option.WithAPIKey("key"),
		option.WithHeader("X-Team", g.Team), option.WithHeader("X-Script", g.Script)))
}

func (g *goCall) chat() error {
	params := openai.ChatCompletionNewParams{
		Model:               "m",
		MaxCompletionTokens: openai.Int(maxTokens),
		Messages:            []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Count to three.")},
	}
	if !g.Stream {
		answer, err := g.openAI().Chat.Completions.New(g.ctx, params)
		if err == nil {
			g.result = result{Text: answer.Choices[0].Message.Content, Input: answer.Usage.PromptTokens, Output: answer.Usage.CompletionTokens}
		}
		return err
	}
	if g.IncludeUsage {
		params.StreamOptions.IncludeUsage = openai.Bool(true)
	}
	stream := g.openAI().Chat.Completions.NewStreaming(g.ctx, params)
	defer stream.Close()
	for stream.Next() {
		chunk := stream.Current()
		g.Input += chunk.Usage.PromptTokens
		g.Output += chunk.Usage.CompletionTokens
		if len(chunk.Choices) == 0 {
			g.EmptyChunks++
		} else {
			g.received(chunk.Choices[0].Delta.Content)
		}
	}
	return stream.Err()
}

func (g *goCall) respond() error {
	params := responses.ResponseNewParams{
		Model:           "m",
		MaxOutputTokens: openai.Int(maxTokens),
		Input:           responses.ResponseNewParamsInputUnion{OfString: openai.String("Count to three.")},
	}
	if !g.Stream {
		answer, err := g.openAI().Responses.New(g.ctx, params)
		if err == nil {
			g.result = result{Text: answer.OutputText(), Input: answer.Usage.InputTokens, Output: answer.Usage.OutputTokens}
		}
		return err
	}
	stream := g.openAI().Responses.NewStreaming(g.ctx, params)
	defer stream.Close()
	for stream.Next() {
		event := stream.Current()
		g.Input += event.Response.Usage.InputTokens
		g.Output += event.Response.Usage.OutputTokens
		g.received(event.Delta)
	}
	return stream.Err()
}

func (g *goCall) embed() error {
	params := openai.EmbeddingNewParams{Model: "m", Input: openai.EmbeddingNewParamsInputUnion{OfString: openai.String("three")}}
	answer, err := g.openAI().Embeddings.New(g.ctx, params)
	if err == nil {
		g.Input = answer.Usage.PromptTokens
	}
	return err
}

func (g *goCall) message() error {
	client := anthropic.NewClient(anthropicoption.WithoutEnvironmentDefaults(), anthropicoption.WithBaseURL(g.URL), anthropicoption.WithAPIKey("key"),
		anthropicoption.WithHeader("X-Team", g.Team), anthropicoption.WithHeader("X-Script", g.Script))
	params := anthropic.MessageNewParams{
		Model:     "m",
		MaxTokens: maxTokens,
		Messages:  []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("Count to three."))},
	}
	answer, err := g.wholeMessage(&client, params)
	if err == nil {
		u := answer.Usage
		g.result = result{Text: answer.Content[0].Text, Input: u.InputTokens + u.CacheCreationInputTokens + u.CacheReadInputTokens, Output: u.OutputTokens}
	}
	return err
}

func (g *goCall) wholeMessage(client *anthropic.Client, params anthropic.MessageNewParams) (*anthropic.Message, error) {
	if !g.Stream {
		return client.Messages.New(g.ctx, params)
	}
	stream := client.Messages.NewStreaming(g.ctx, params)
	defer stream.Close()
	var answer anthropic.Message
	for stream.Next() {
		if err := answer.Accumulate(stream.Current()); err != nil {
			return nil, err
		}
		g.received(stream.Current().Delta.Text)
	}
	return &answer, stream.Err()
}

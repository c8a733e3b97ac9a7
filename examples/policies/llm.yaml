# yaml-language-server: $schema=../../deploy/policy.schema.json
#
# A gateway to a language model. Tokens are read from the usage in answers like
# OpenAI's and Anthropic's. Any other upstream can send a header or trailer such as
#   Headgate-Units: input_tokens=900, output_tokens=40
# A caller of the decision API states the amounts in `cost` instead.
version: 1

limits:
  - name: requests
    match: &completions {method: POST, path: [/v1/chat/completions, /v1/responses]}
    key: [header.authorization]
    on_missing_key: deny
    rate: 60/min
    overrides:
      # Your authentication layer must set this header, and drop a client's own.
      - {match: &scale {header.x-tier: scale}, rate: 4000/min}

  - name: input-tokens
    match: *completions
    key: [header.authorization]
    rate: 40k/min
    unit: input_tokens
    overrides:
      - {match: *scale, rate: 2M/min}

  - name: output-tokens
    match: *completions
    key: [header.authorization]
    rate: 8k/min
    unit: output_tokens
    overrides:
      - {match: *scale, rate: 400k/min}

  # Output is known only at the end, so this bounds how far a caller can overdraw.
  - name: streams
    match: *completions
    key: [header.authorization]
    concurrent: 8
    overrides:
      - {match: *scale, concurrent: 200}

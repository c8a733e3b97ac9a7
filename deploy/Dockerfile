# From the root of the repository:
#   docker build -f deploy/Dockerfile -t headgate:dev .

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY . .
ARG TARGETOS TARGETARCH
ARG VERSION=dev
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -o /headgate \
    -ldflags "-s -w -X github.com/headgate-go/headgate/cmd/headgate/internal/node/build.version=$VERSION" \
    ./cmd/headgate
RUN mkdir /state /links && ln -s /usr/local/bin/headgate /links/ratelimit

# Certificates and time zones, and no shell.
FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /headgate /usr/local/bin/headgate
# Envoy Gateway runs /bin/ratelimit. Under that name the binary is `headgate envoy`.
COPY --from=build /links/ /bin/
# A new volume that is mounted here takes this owner.
COPY --from=build --chown=65532:65532 /state /var/lib/headgate
ENV HEADGATE_STATE_DIR=/var/lib/headgate
# Nothing outside a container can reach its loopback, which is the default.
ENV HEADGATE_LISTEN=:8080
ENV HEADGATE_API_LISTEN=:8081
ENV HEADGATE_GRPC_LISTEN=:8082
ENV HEADGATE_ADMIN_LISTEN=:9090
ENV HEADGATE_POLICY=/etc/headgate/policy.yaml
EXPOSE 8080 8081 8082 9090
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/headgate"]
CMD ["serve"]

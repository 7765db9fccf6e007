FROM golang:1.26 AS build
WORKDIR /src
COPY . .
RUN GOWORK=off CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o /image/idem ./cmd/idem \
	&& install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
	&& mkdir /empty

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /empty /data
COPY --from=build --chown=65532:65532 /empty /tmp
USER 65532:65532
WORKDIR /data
# On this address it starts only once a store is named.
ENV IDEM_LISTEN=0.0.0.0:8080 PATH=/ XDG_STATE_HOME=/data/.state
EXPOSE 8080
ENTRYPOINT ["/idem"]
CMD ["serve"]

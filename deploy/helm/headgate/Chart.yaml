apiVersion: v2
name: headgate
description: Rate limits, load shedding and hot-key defence, as a proxy, a service for Envoy or a gateway to Redis
type: application
version: 0.1.0
appVersion: dev

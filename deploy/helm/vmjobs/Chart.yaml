apiVersion: v2
name: vmjobs
description: Workers that apply VM change jobs from RabbitMQ to hypervisors
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"

{{- /* The services that have a Kafka user. */ -}}
{{- range $name, $own := include "execcritic.services" . | fromYaml }}
{{- $service := dict "root" $ "name" $name "own" $own }}
{{- if include "execcritic.usesKafka" $service }}
{{- $learner := eq $name "learner" }}
---
apiVersion: apps/v1
kind: {{ $learner | ternary "StatefulSet" "Deployment" }}
metadata: {{- include "execcritic.metadata" $service | nindent 2 }}
spec:
  {{- if $learner }}
  replicas: {{ $own.nodes }}
  serviceName: {{ include "execcritic.name" $service }}-pods
  podManagementPolicy: Parallel
  {{- else }}
  {{- if not $.Values.keda.enabled }}
  replicas: {{ $own.replicas }}
  {{- end }}
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 50%}}
  {{- end }}
  selector:
    matchLabels: {{- include "execcritic.selector" $service | nindent 6 }}
  template: {{- include "execcritic.servicePod" $service | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "execcritic.metadata" $service | nindent 2 }}
spec:
  type: {{ eq $name "harness" | ternary $.Values.api.serviceType "ClusterIP" }}
  ports: [{name: grpc, port: 50051, targetPort: grpc}]
  selector:
    {{- include "execcritic.selector" $service | nindent 4 }}
    {{- if $learner }}
    apps.kubernetes.io/pod-index: "0"
    {{- end }}
{{- if or $learner (hasSuffix "-agent" $name) }}
---
{{- /* It resolves to every replica. An open seat is on one of an agent's. */}}
apiVersion: v1
kind: Service
metadata: {{- include "execcritic.metadata" (dict "root" $ "name" $name "suffix" "-pods") | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "execcritic.selector" $service | nindent 4 }}
{{- end }}
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "execcritic.metadata" $service | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "execcritic.selector" $service | nindent 6 }}
{{- end }}

{{- if .Values.keda.enabled }}
{{- range $name, $own := .Values.services }}
{{- if $own.maxReplicas }}
{{- $service := dict "root" $ "name" $name }}
{{- $series := printf "{namespace=%q,release=%q,service=%q}" $.Release.Namespace $.Release.Name $name }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "execcritic.metadata" $service | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ include "execcritic.name" $service }}}
  # Only a running replica can say that episodes wait.
  minReplicaCount: {{ max $own.replicas 1 }}
  maxReplicaCount: {{ max $own.replicas $own.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      # Each change moves episodes, whose workspaces are then rebuilt.
      behavior:
        scaleUp: {stabilizationWindowSeconds: 60}
        scaleDown: {stabilizationWindowSeconds: 900}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ quote $.Values.keda.prometheus }}
        query: {{ printf "sum(execcritic_episodes_waiting%s) + sum(execcritic_episodes_running%s)" $series $series | quote }}
        threshold: {{ int $own.workers | quote }}
        ignoreNullValues: "false"
{{- end }}
{{- end }}
{{- end }}

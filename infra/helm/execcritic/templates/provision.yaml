{{- $kafka := .Values.kafka }}
{{- if eq $kafka.provider "external" | and $kafka.external.adminSecret }}
{{- $job := dict "root" . "name" "provision" "own" (dict "resources" (dict "requests" (dict "cpu" "100m" "memory" "256Mi") "limits" (dict "memory" "512Mi"))) }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "execcritic.metadata" $job | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "execcritic.metadata" $job | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "execcritic.selector" $job | nindent 6 }}
  policyTypes: [Egress]
  egress:
    {{- include "execcritic.dns" . | nindent 4 }}
    {{- include "execcritic.kafkaEgress" . | nindent 4 }}
---
{{- /* It is no hook: under --wait a hook would run only once the services are ready, and they wait for it. */}}
apiVersion: batch/v1
kind: Job
metadata: {{- include "execcritic.metadata" (dict "root" . "name" "provision" "suffix" (printf "-%d" .Release.Revision)) | nindent 2 }}
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{- include "execcritic.selector" $job | nindent 8 }}
    spec:
      {{- include "execcritic.podBase" $job | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: provision
          {{- include "execcritic.containerBase" $job | nindent 10 }}
          command: [execcritic, provision, --partitions, {{ quote $kafka.partitions }}, --replicas, {{ quote $kafka.replicas }}]
          env:
            {{- range $key, $value := include "execcritic.kafka" . | fromYaml }}
            - {name: EXECCRITIC_KAFKA__{{ upper $key }}, value: {{ quote $value }}}
            {{- end }}
            {{- include "execcritic.fromSecret" (list "EXECCRITIC_KAFKA__USER" $kafka.external.adminSecret "username") | nindent 12 }}
            {{- include "execcritic.fromSecret" (list "EXECCRITIC_KAFKA__PASSWORD" $kafka.external.adminSecret "password") | nindent 12 }}
          volumeMounts:
            - {name: home, mountPath: /var/lib/execcritic}
            {{- if $kafka.external.caSecret }}
            - {name: kafka, mountPath: /etc/execcritic/kafka, readOnly: true}
            {{- end }}
      volumes:
        - {name: home, emptyDir: {}}
        {{- with $kafka.external.caSecret }}
        - {name: kafka, secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}}
        {{- end }}
{{- end }}

{{- /* Each service's account, secret and settings. */ -}}
{{- range $name, $own := include "execcritic.services" . | fromYaml }}
{{- $service := dict "root" $ "name" $name "own" $own }}
{{- $full := include "execcritic.name" $service }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "execcritic.metadata" $service | nindent 2 }}
  annotations: {{ $own.serviceAccountAnnotations | default dict | toJson }}
automountServiceAccountToken: false
{{- if not (or $own.existingSecret (eq $name "archive")) }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "execcritic.metadata" $service | nindent 2 }}
{{- with (lookup "v1" "Secret" $.Release.Namespace $full).data }}
data: {{ toJson . }}
{{- else }}
data:
  token: {{ randAlphaNum 40 | b64enc }}
  {{- if ne $name "vllm" }}
  {{- $hosts := list "localhost" $full (printf "%s.%s" $full $.Release.Namespace) (printf "%s.%s.svc" $full $.Release.Namespace) }}
  {{- $addresses := list "127.0.0.1" }}
  {{- range $.Values.api.names }}
  {{- if regexMatch "^[0-9.]+$|:" . }}{{ $addresses = append $addresses . }}{{ else }}{{ $hosts = append $hosts . }}{{ end }}
  {{- end }}
  {{- $authority := genCA (printf "%s authority" $full) 1825 }}
  {{- $pair := genSignedCert $full $addresses $hosts 1825 $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $pair.Cert }}
  tls.key: {{ b64enc $pair.Key }}
  {{- end }}
{{- end }}
{{- end }}
{{- if ne $name "vllm" }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "execcritic.metadata" $service | nindent 2 }}
data:
  settings.toml: | {{- include "execcritic.settings" $service | fromYaml | toToml | nindent 4 }}
  {{- if has $name (list "harness" "judge") }}
  kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: here
    contexts: [{name: here, context: {cluster: here, user: here}}]
    users: [{name: here, user: {tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token}}]
    clusters:
      - name: here
        cluster:
          server: https://kubernetes.default.svc
          certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
  {{- end }}
{{- end }}
{{- end }}

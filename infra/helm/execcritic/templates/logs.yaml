{{- /* The archive, and the viewer, which reads a copy that an archiver in its own pod keeps. */ -}}
{{- $harness := dict "root" . "name" "harness" }}
{{- range $name, $own := pick (include "execcritic.services" . | fromYaml) "archive" "viewer" }}
{{- $service := dict "root" $ "name" $name "own" $own }}
{{- $viewer := eq $name "viewer" }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "execcritic.metadata" $service | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "execcritic.selector" $service | nindent 6 }}
  template:
    metadata: {{- include "execcritic.podMetadata" $service | nindent 6 }}
    spec:
      {{- include "execcritic.podBase" $service | nindent 6 }}
      containers:
        - name: archive
          {{- include "execcritic.containerBase" $service | nindent 10 }}
          command: [execcritic, archive, {{ $viewer | ternary "/var/logs" $own.url | quote }}]
          env:
            - {name: EXECCRITIC_CONFIG, value: /etc/execcritic/config/settings.toml}
            - {name: EXECCRITIC_CLUSTER, value: "{{ include "execcritic.name" $harness }}:50051"}
            - {name: EXECCRITIC_TLS__CA_FILE, value: /etc/execcritic/harness/ca.crt}
            {{- include "execcritic.fromSecret" (list "EXECCRITIC_TOKEN" (include "execcritic.secret" $harness) "token") | nindent 12 }}
            {{- with $own.env }}{{ toYaml . | nindent 12 }}{{ end }}
          volumeMounts:
            {{- include "execcritic.ownMounts" $service | nindent 12 }}
            - {name: harness, mountPath: /etc/execcritic/harness, readOnly: true}
        {{- if $viewer }}
            - {name: logs, mountPath: /var/logs}
        - name: viewer
          {{- include "execcritic.containerBase" $service | nindent 10 }}
          command: [execcritic, view, /var/logs]
          ports: [{name: https, containerPort: 8443}]
          {{- include "execcritic.probes" (dict "alive" (dict "port" "https" "path" "/healthz" "scheme" "HTTPS")) | nindent 10 }}
          env:
            - {name: EXECCRITIC_CONFIG, value: /etc/execcritic/config/settings.toml}
            {{- include "execcritic.fromSecret" (list "EXECCRITIC_TOKEN" (include "execcritic.secret" $service) "token") | nindent 12 }}
          volumeMounts:
            {{- include "execcritic.ownMounts" $service | nindent 12 }}
            - {name: tls, mountPath: /etc/execcritic/tls, readOnly: true}
            - {name: logs, mountPath: /var/logs, readOnly: true}
        {{- end }}
      volumes:
        {{- include "execcritic.ownVolumes" $service | nindent 8 }}
        - name: harness
          secret: {secretName: {{ include "execcritic.secret" $harness | quote }}, items: [{key: ca.crt, path: ca.crt}]}
        {{- if $viewer }}
        {{- include "execcritic.tlsVolume" $service | nindent 8 }}
        {{- if $own.claim }}
        - {name: logs, persistentVolumeClaim: {claimName: {{ quote $own.claim }}}}
        {{- else }}
        - {name: logs, emptyDir: {}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "execcritic.metadata" $service | nindent 2 }}
spec:
  ports: [{name: https, port: 8443, targetPort: https}]
  selector: {{- include "execcritic.selector" $service | nindent 4 }}
        {{- end }}
{{- end }}

image:
  # No image is published: build one from the Dockerfile, and name it here.
  repository: localhost/mooring
  # Empty means the chart's appVersion.
  tag: ''
  # sha256:..., used instead of the tag.
  digest: ''
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica works, and the others stand by.
replicas: 2
leaderElection:
  enabled: true
  # Where the Lease is kept. Empty means the release's namespace.
  namespace: ''

# Empty means every namespace. With a list, the operator gets Roles in those namespaces and no ClusterRole.
watchNamespaces: []
# A label selector, such as shard=a: this release works only on the objects that match.
selector: ''
# Keeps two hubs' ServiceAccounts apart in one cluster.
hubName: mooring
logLevel: info
# Serves /healthz, /readyz and /metrics.
port: 8080

# What tenants may do beyond their own namespace.
grants:
  # These namespaces get the cloud rights of the operator's pod.
  operatorIdentityNamespaces: []
  # [{from: fleet, to: argocd}]: "from" (or "*", for every namespace) may do whatever a Secret in "to" can.
  allowOutput: []
  # Accept kubeconfigs that do not verify their server.
  allowInsecureTLS: false
# Addresses that no kubeconfig or proxyUrl may make the operator dial. A list replaces the default, the link-local ranges.
denyCIDRs: []

# For a hub other than the cluster that the pod runs in. That hub needs the CRDs and the RBAC.
kubeconfig:
  secretName: ''
  key: value
  context: ''

crds:
  # False for every release but the first.
  install: true

rbac:
  create: true
  # Lets the operator ask for tokens of ServiceAccounts, which credentials.serviceAccountRef needs.
  keyless: true
  # Adds Mooring's kinds to the built-in view, edit and admin roles.
  aggregate: true

serviceAccount:
  create: true
  # Empty means the release's full name.
  name: ''
  # For the pod's own cloud identity: eks.amazonaws.com/role-arn, iam.gke.io/gcp-service-account or
  # azure.workload.identity/client-id.
  annotations: {}
# Entra Workload Identity also wants azure.workload.identity/use: "true" here.
podLabels: {}
podAnnotations: {}

# For up to 1,000 clusters: see docs/performance.md. Set no CPU limit: a new leader needs a few seconds of a whole core.
resources:
  requests:
    cpu: 250m
    memory: 384Mi
  limits:
    memory: 1Gi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Such as HTTPS_PROXY, NO_PROXY and NODE_EXTRA_CA_CERTS.
env: []
volumes: []
volumeMounts: []

priorityClassName: ''
nodeSelector: {}
tolerations: []
# Empty prefers one replica a node.
affinity: {}
topologySpreadConstraints: []

podDisruptionBudget:
  enabled: true

networkPolicy:
  enabled: false
  # The peers that may read /metrics. Empty means none.
  metricsFrom: []
  # Egress rules. Empty leaves egress open; a list must allow DNS, the hub, the clouds and every cluster.
  egress: []

# These two need the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: '1'

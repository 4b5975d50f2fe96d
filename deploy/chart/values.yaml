image:
  # A packaged release names its own image. In a clone, build the Dockerfile and set its repository here.
  repository: localhost/mooring
  # Empty means the chart's appVersion.
  tag: ''
  # A digest such as sha256:... replaces the tag.
  digest: ''
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica is the leader. The others are standbys.
replicas: 2
leaderElection:
  enabled: true
  # The namespace of the Lease. Empty means the release's namespace.
  namespace: ''

# Empty means every namespace. With a list, the operator gets Roles in those namespaces and no ClusterRole.
watchNamespaces: []
# A label selector, such as shard=a. This release handles only the objects that match.
selector: ''
# The name prefix of the ServiceAccounts that Mooring creates. Hubs that share a cluster may use the same name.
hubName: mooring
logLevel: info
# Serves /healthz, /readyz and /metrics.
port: 8080

# What objects may do outside their own namespace. Read docs/concepts.md#grants first.
grants:
  # Objects in these namespaces may use the cloud identity of the operator's pod.
  operatorIdentityNamespaces: []
  # With [{from: fleet, to: argocd}], objects in fleet may write outputs to argocd. from: "*" means every namespace.
  allowOutput: []
  # Accept kubeconfigs that skip TLS verification.
  allowInsecureTLS: false
# The operator does not connect to these ranges for a kubeconfig or proxyUrl.
# Empty means the link-local ranges. A list replaces that default.
denyCIDRs: []

# A kubeconfig for a hub other than the cluster that the pod runs in. That hub needs the CRDs and the RBAC.
kubeconfig:
  secretName: ''
  key: value
  context: ''

crds:
  # Set this to false for every release except the first.
  install: true

rbac:
  create: true
  # Lets the operator request ServiceAccount tokens, which credentials.serviceAccountRef needs.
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
# Entra Workload Identity also needs azure.workload.identity/use: "true" here.
podLabels: {}
podAnnotations: {}

# Enough for 1,000 clusters with five outputs each. See docs/development/performance.md#sizing.
# Do not set a CPU limit: a new leader needs a whole core for a few seconds.
resources:
  requests:
    cpu: 250m
    memory: 640Mi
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

# Environment variables, such as HTTPS_PROXY, NO_PROXY and NODE_EXTRA_CA_CERTS.
env: []
volumes: []
volumeMounts: []

priorityClassName: ''
nodeSelector: {}
tolerations: []
# Empty means that replicas prefer different nodes.
affinity: {}
topologySpreadConstraints: []

podDisruptionBudget:
  enabled: true

networkPolicy:
  enabled: false
  # The peers that may read /metrics. Empty means none.
  metricsFrom: []
  # Egress rules. Empty allows all egress. A list must allow DNS, the hub, the clouds and every cluster.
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

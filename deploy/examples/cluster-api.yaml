# The kubeconfig that Cluster API looks for beside a Cluster named edge whose control plane it did not make.
apiVersion: mooring.dev/v1alpha1
kind: ExternalCluster
metadata: { name: edge, namespace: fleet }
spec:
  eks: { region: eu-central-1, name: edge }
  credentials: { secretRef: { name: aws } }
  outputs:
    - name: kubeconfig
      format: ClusterAPI
      serviceAccount: { clusterRole: cluster-admin }

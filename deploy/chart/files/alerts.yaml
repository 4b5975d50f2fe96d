# A Prometheus rule file, and the spec of the chart's PrometheusRule.
groups:
  - name: mooring
    # The last minutes of a token leave no time for the usual minute.
    interval: 15s
    rules:
      # The window bridges a change of leader, during which no replica has the series.
      - alert: MooringClusterNotReady
        expr: max by (cluster_namespace, cluster_name) (last_over_time(mooring_cluster_ready[2m])) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Cluster {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} has not been Ready for 15 minutes.
          description: Run "kubectl mooring describe -n {{ $labels.cluster_namespace }} {{ $labels.cluster_name }}" for the cause.

      # Renewal comes with at least a fifth of the life left: 180 s of an EKS token, 120 s of the shortest ttl.
      # Counting from the sample's own time keeps a slow scrape from looking like a late renewal.
      # A paused cluster has no mooring_cluster_ready: its tokens run out on purpose, which is worth only a warning.
      - alert: MooringOutputExpiring
        expr: |
          min by (cluster_namespace, cluster_name) (
            mooring_cluster_output_expiry_timestamp_seconds - timestamp(mooring_cluster_output_expiry_timestamp_seconds)
          ) < 115
          and on (cluster_namespace, cluster_name) mooring_cluster_ready
        labels:
          severity: critical
        annotations:
          summary: A credential for cluster {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} is about to expire, or has.
          description: Run "kubectl mooring describe -n {{ $labels.cluster_namespace }} {{ $labels.cluster_name }}" for the cause.

      # Earlier word for longer lives. An expiry that has stood for over four times what is left is past its renewal.
      - alert: MooringRenewalOverdue
        expr: |
          (
            min by (cluster_namespace, cluster_name) (mooring_cluster_output_expiry_timestamp_seconds) < time() + 10 * 60
          ) == min by (cluster_namespace, cluster_name) (mooring_cluster_output_expiry_timestamp_seconds offset 45m)
          or
          (
            min by (cluster_namespace, cluster_name) (mooring_cluster_output_expiry_timestamp_seconds) < time() + 3 * 3600
          ) == min by (cluster_namespace, cluster_name) (mooring_cluster_output_expiry_timestamp_seconds offset 15h)
          or
          (
            min by (cluster_namespace, cluster_name) (mooring_cluster_output_expiry_timestamp_seconds) < time() + 2 * 86400
          ) == min by (cluster_namespace, cluster_name) (mooring_cluster_output_expiry_timestamp_seconds offset 10d)
        labels:
          severity: warning
        annotations:
          summary: A credential for cluster {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} is past its time for renewal.
          description: Run "kubectl mooring describe -n {{ $labels.cluster_namespace }} {{ $labels.cluster_name }}" for the cause.

      # A cluster that is gone is no fault of the cloud's, and shows as not Ready.
      - alert: MooringCloudErrors
        expr: |
          sum by (provider) (rate(mooring_cloud_calls_total{result!~"Success|ResourceNotFound"}[15m]))
            / sum by (provider) (rate(mooring_cloud_calls_total[15m])) > 0.25
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Over a quarter of the calls to {{ $labels.provider }} fail.
          description: The ProviderSynced condition of each cluster has the cause.

      # A Lease seen in the last hour counts, so that a shard which vanishes whole is missed.
      - alert: MooringNoLeader
        expr: |
          (
            max by (namespace, lease) (last_over_time(mooring_leader[1h]))
              unless max by (namespace, lease) (mooring_leader == 1)
          )
          or absent_over_time(mooring_leader[1h])
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No replica of Mooring is working{{ with $labels.lease }} for Lease {{ . }}{{ end }}.
          description: Nothing is renewed. Look at the operator's pods and their logs.

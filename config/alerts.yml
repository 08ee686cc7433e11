# Prometheus alert rules for Klamm. Each cluster is taken to be a job whose name starts with klamm.
groups:
  - name: klamm
    rules:
      - alert: KlammNodeDown
        # A target that has not answered for a day, or ever, is not meant to be running.
        expr: up{job=~"klamm.*"} == 0 and max_over_time(up[1d]) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: KlammBrokersFenced
        expr: max by (job) (klamm_brokers{state="fenced"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Brokers that the controller does not hear from: {{ $value }}"

      - alert: KlammUnderReplicatedPartitions
        expr: sum by (job) (klamm_under_replicated_partitions) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Partitions with a replica that is out of sync: {{ $value }}"

      - alert: KlammUnderMinInSyncPartitions
        expr: sum by (job) (klamm_under_min_in_sync_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Partitions with too few replicas in sync to take acks=all: {{ $value }}"

      - alert: KlammLeaderlessPartitions
        expr: max by (job) (klamm_leaderless_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Partitions that have no leader: {{ $value }}"

      - alert: KlammOfflinePartitions
        expr: klamm_offline_partitions > 0
        labels: {severity: critical}
        annotations:
          summary: "Damaged logs on {{ $labels.instance }}: {{ $value }}"

      - alert: KlammDiskFull
        expr: klamm_disk_full > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has a full disk and refuses writes"

      - alert: KlammNamespaceNearQuota
        # One that evicts stays at its quota: silence it by its label.
        expr: >-
          max by (job, namespace) (klamm_namespace_stored_bytes / klamm_namespace_quota_bytes) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }} uses {{ $value | humanizePercentage }} of its disk quota"

      - alert: KlammTenantNearQuota
        expr: max by (job, tenant) (klamm_tenant_stored_bytes / klamm_tenant_quota_bytes) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} uses {{ $value | humanizePercentage }} of its disk quota"

      - alert: KlammDeadLettersStuck
        # The broker's log says why.
        expr: sum by (job, namespace, group) (klamm_subscription_unwritten_dead_letters) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Records of {{ $labels.group }} that wait for its dead-letter topic: {{ $value }}"

      - alert: KlammQuorumHasNoLeader
        expr: max by (job) (klamm_quorum_is_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The quorum has no leader"

      - alert: KlammCutOffFromQuorum
        expr: klamm_quorum_in_touch == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the quorum and refuses writes"

      - alert: KlammVotersMissing
        # Only the quorum's leader knows which voters are in touch.
        expr: >-
          max by (job) (
            (klamm_quorum_voters - klamm_quorum_voters_in_touch) and klamm_quorum_is_leader == 1
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Voters that the quorum's leader does not hear from: {{ $value }}"

      - alert: KlammQuorumUnstable
        expr: max by (job) (delta(klamm_quorum_term[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "The quorum has held more than ten elections in 15 minutes"

# Prometheus alert rules for Klamm. Each cluster is taken to be a job whose name starts with klamm.
# docs/runbook.md says what to do for each.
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

      - alert: KlammLinkLagging
        # A long first copy fires it too, until it has caught up.
        expr: >-
          max by (job, namespace, link) (
            klamm_link_lag_seconds
            unless klamm_link_topic_stopped == 1
            unless on (job, namespace, link) klamm_link_paused == 1
          ) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Link {{ $labels.link }} is {{ $value | humanizeDuration }} behind its source"

      - alert: KlammLinkNotCatchingUp
        # Where there is an error, that is the alert.
        expr: >-
          count by (job, namespace, link) (
            klamm_link_lag_seconds > 60 and delta(klamm_link_progress_ratio[5m]) <= 0
            unless on (job, namespace, link, topic) klamm_link_error
            unless on (job, namespace, link) klamm_link_error{topic=""}
            unless on (job, namespace, link) klamm_link_paused == 1
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Link {{ $labels.link }} is behind, and does not gain on its source"

      - alert: KlammLinkFailing
        # The words are looked up: as a label, each change of them would start the wait again.
        expr: >-
          count by (job, namespace, link) (
            klamm_link_error unless on (job, namespace, link, topic) klamm_link_topic_stopped == 1
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $own := printf "{job=%q,namespace=%q,link=%q}" $labels.job $labels.namespace $labels.link -}}
            Link {{ $labels.link }} fails:
            {{ with printf "klamm_link_error%s unless on (topic) klamm_link_topic_stopped%s == 1" $own $own | query -}}
            {{ . | sortByLabel "topic" | first | label "error" }}{{ end }}

      - alert: KlammLinkTopicStopped
        expr: >-
          max by (job, namespace, link, topic, error) (
            klamm_link_error and on (job, namespace, link, topic) klamm_link_topic_stopped == 1
          )
        labels: {severity: critical}
        annotations:
          summary: "Link {{ $labels.link }} has stopped copying {{ $labels.topic }}: {{ $labels.error }}"

      - alert: KlammLinkTombstonesAtRisk
        # A pause is no excuse, since the source goes on compacting.
        expr: max by (job, namespace, link, topic) (klamm_link_tombstone_risk_ratio) >= 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The lag of {{ $labels.topic }} is {{ $value | humanizePercentage }} of its
            delete.retention.ms, after which link {{ $labels.link }} may miss deletions

      - alert: KlammLinkMissedRecords
        # The second half is for what was missed before the first scrape.
        expr: >-
          sum by (job, namespace, link) (
            increase(klamm_link_missed_records_total[1h]) > 0
            or klamm_link_missed_records_total > 0 unless klamm_link_missed_records_total offset 1h
          )
        labels: {severity: critical}
        annotations:
          summary: "The source of link {{ $labels.link }} deleted records before they were copied"

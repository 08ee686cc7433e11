import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.common.policies.data.AuthAction;
import org.apache.pulsar.common.policies.data.BacklogQuota;
import org.apache.pulsar.common.policies.data.Policies;
import org.apache.pulsar.common.policies.data.RetentionPolicies;
import org.apache.pulsar.common.policies.data.TenantInfo;

/**
 * Takes a tenant through its life with Pulsar's admin client, and prints a line for each answer.
 *
 * <p>Arguments: {@code URL USER PASSWORD}. The namespace {@code busy/orders} must have a topic.
 */
public final class PulsarAdministration {
    interface Step {
        void run() throws PulsarAdminException;
    }

    public static void main(String[] arguments) throws Exception {
        String basic = "org.apache.pulsar.client.impl.auth.AuthenticationBasic";
        String login = "{\"userId\":\"%s\",\"password\":\"%s\"}".formatted(arguments[1], arguments[2]);
        try (PulsarAdmin admin = PulsarAdmin.builder()
                .serviceHttpUrl(arguments[0])
                .authentication(basic, login)
                .build()) {
            Set<String> clusters = Set.copyOf(admin.clusters().getClusters());
            show("clusters", clusters);
            tenants(admin, clusters);
            namespaces(admin, clusters);
            policies(admin);
            show("topics", admin.namespaces().getTopics("busy/orders"));
            show("partitioned", admin.topics().getPartitionedTopicList("busy/orders"));
            refused("not empty", () -> admin.namespaces().deleteNamespace("busy/orders"));
            admin.namespaces().deleteNamespace("busy/orders", true);
            admin.namespaces().deleteNamespace("pulsar/plain");
            refused("has namespaces", () -> admin.tenants().deleteTenant("pulsar"));
            admin.tenants().deleteTenant("pulsar", true);
            refused("gone", () -> admin.tenants().getTenantInfo("pulsar"));
        }
    }

    static void tenants(PulsarAdmin admin, Set<String> clusters) throws Exception {
        TenantInfo.Builder info = TenantInfo.builder().allowedClusters(clusters);
        admin.tenants().createTenant("pulsar", info.adminRoles(Set.of("ann")).build());
        refused("twice", () -> admin.tenants().createTenant("pulsar", info.build()));
        admin.tenants().updateTenant("pulsar", info.adminRoles(Set.of("ben")).build());
        show("listed", admin.tenants().getTenants().contains("pulsar"));
        show("admins", admin.tenants().getTenantInfo("pulsar").getAdminRoles());
    }

    static void namespaces(PulsarAdmin admin, Set<String> clusters) throws Exception {
        admin.namespaces().createNamespace("pulsar/plain");
        admin.namespaces().createNamespace("pulsar/placed", clusters);
        admin.namespaces().createNamespace("pulsar/bundled", 4);
        Policies policies = new Policies();
        policies.retention_policies = new RetentionPolicies(5, -1);
        policies.message_ttl_in_seconds = 7;
        admin.namespaces().createNamespace("pulsar/kept", policies);
        policies.max_producers_per_topic = 5;
        refused("unknown", () -> admin.namespaces().createNamespace("pulsar/unknown", policies));
        show("namespaces", admin.namespaces().getNamespaces("pulsar"));
        Policies kept = admin.namespaces().getPolicies("pulsar/kept");
        show("kept", kept.retention_policies.getRetentionTimeInMinutes() + " " + kept.message_ttl_in_seconds);
    }

    static void policies(PulsarAdmin admin) throws Exception {
        var namespaces = admin.namespaces();
        String name = "pulsar/plain";
        namespaces.setRetention(name, new RetentionPolicies(90, 512));
        RetentionPolicies retention = namespaces.getRetention(name);
        show("retention", retention.getRetentionTimeInMinutes() + " " + retention.getRetentionSizeInMB());
        namespaces.removeRetention(name);
        show("no retention", namespaces.getRetention(name));

        namespaces.setNamespaceMessageTTL(name, 60);
        show("ttl", namespaces.getNamespaceMessageTTL(name));
        namespaces.removeNamespaceMessageTTL(name);
        show("no ttl", namespaces.getNamespaceMessageTTL(name));

        var evict = BacklogQuota.RetentionPolicy.consumer_backlog_eviction;
        namespaces.setBacklogQuota(name, BacklogQuota.builder().limitSize(1000).retentionPolicy(evict).build());
        BacklogQuota quota = namespaces.getBacklogQuotaMap(name).get(BacklogQuota.BacklogQuotaType.destination_storage);
        show("quota", quota.getLimitSize() + " " + quota.getPolicy());
        namespaces.removeBacklogQuota(name);
        show("no quota", namespaces.getBacklogQuotaMap(name));

        namespaces.grantPermissionOnNamespace(name, "cy", Set.of(AuthAction.produce, AuthAction.consume));
        Map<String, Set<AuthAction>> granted = namespaces.getPermissions(name);
        show("permissions", granted.keySet() + " " + new TreeSet<>(granted.get("cy")));
        namespaces.revokePermissionsOnNamespace(name, "cy");
        show("no permissions", namespaces.getPermissions(name));
    }

    static void refused(String label, Step step) {
        try {
            step.run();
            show(label, "allowed");
        } catch (PulsarAdminException refusal) {
            show(label, refusal.getClass().getSimpleName() + " " + refusal.getHttpError());
        }
    }

    static void show(String label, Object value) {
        System.out.println(label + ": " + value);
    }
}

import java.io.BufferedInputStream;
import java.io.BufferedReader;
import java.io.DataInputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor.Assignment;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor.Subscription;
import org.apache.kafka.clients.consumer.internals.ConsumerProtocol;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.message.*;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.protocol.ByteBufferAccessor;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.requests.RequestHeader;
import org.apache.kafka.common.requests.RequestUtils;
import org.apache.kafka.common.requests.ResponseHeader;

/**
 * A group's members, without the rest of a consumer: a thousand whole ones would measure the
 * client. Each has a thread and a connection, and sends the Java client's own messages.
 *
 * <p>Each line of input is {@code PROTOCOL HOST PORT TOPIC GROUP MEMBERS HEARTBEAT_MS}, for a topic
 * with as many partitions as members. All join at once. The answer is one line of JSON, with the
 * time until each holds one partition. A partition that two hold at once ends the process.
 */
public final class Members {
    private static final int TIMEOUT_MS = 45_000;

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        System.out.println("ready");
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            int size = Integer.parseInt(words[5]);
            Group group = new Group(words[4], words[3], size, Integer.parseInt(words[6]));
            List<Thread> threads = new ArrayList<>();
            while (threads.size() < size) {
                Socket socket = new Socket(words[1], Integer.parseInt(words[2]));
                Thread thread = new Thread(switch (words[0]) {
                    case "consumer" -> new ConsumerMember(group, socket);
                    case "classic" -> new ClassicMember(group, socket);
                    default -> throw new IllegalArgumentException(line);
                });
                thread.start();
                threads.add(thread);
            }
            long began = System.nanoTime();
            group.start.countDown();
            long settled = group.settledAt.get(5, TimeUnit.MINUTES);
            for (Thread thread : threads) {
                thread.join();
            }
            System.out.println("{\"ms\":%s}".formatted((settled - began) / 1e6));
        }
    }

    /** Who holds what, in the members' own eyes. */
    private static final class Group {
        final String id;
        final String topic;
        final int size;
        final int heartbeatMs;
        final CountDownLatch start = new CountDownLatch(1);
        final CompletableFuture<Long> settledAt = new CompletableFuture<>();
        private final Map<Integer, Member> holders = new HashMap<>();
        private int holdingOne;

        Group(String id, String topic, int size, int heartbeatMs) {
            this.id = id;
            this.topic = topic;
            this.size = size;
            this.heartbeatMs = heartbeatMs;
        }

        synchronized void hold(Member member, List<Integer> partitions) {
            member.held.forEach(holders::remove);
            for (int partition : partitions) {
                if (holders.put(partition, member) != null) {
                    throw new IllegalStateException("two members hold partition " + partition);
                }
            }
            holdingOne += (partitions.size() == 1 ? 1 : 0) - (member.held.size() == 1 ? 1 : 0);
            member.held = partitions;
            if (holdingOne == size) {
                settledAt.complete(System.nanoTime());
            }
        }
    }

    private abstract static class Member implements Runnable {
        final Group group;
        List<Integer> held = List.of();
        private final Socket socket;
        private final DataInputStream replies;

        /** Ends with a round trip, so that the broker has accepted the connection. */
        Member(Group group, Socket socket) throws IOException {
            this.group = group;
            this.socket = socket;
            socket.setTcpNoDelay(true);
            replies = new DataInputStream(new BufferedInputStream(socket.getInputStream()));
            call(new ApiVersionsRequestData(), 0, new ApiVersionsResponseData());
        }

        abstract void joinUntilSettled() throws Exception;

        abstract void leave() throws IOException;

        @Override
        public void run() {
            try (socket) {
                group.start.await();
                joinUntilSettled();
                group.hold(this, List.of());
                leave();
            } catch (Exception error) {
                throw new IllegalStateException(error);
            }
        }

        <T extends ApiMessage> T call(ApiMessage request, int version, T reply) throws IOException {
            ApiKeys api = ApiKeys.forId(request.apiKey());
            RequestHeader header = new RequestHeader(api, (short) version, "bench", 0);
            ByteBuffer bytes = RequestUtils.serialize(
                    header.data(), header.headerVersion(), request, header.apiVersion());
            ByteBuffer frame = ByteBuffer.allocate(4 + bytes.remaining());
            socket.getOutputStream().write(frame.putInt(bytes.remaining()).put(bytes).array());

            ByteBuffer answer = ByteBuffer.wrap(replies.readNBytes(replies.readInt()));
            ResponseHeader.parse(answer, api.responseHeaderVersion(header.apiVersion()));
            reply.read(new ByteBufferAccessor(answer), header.apiVersion());
            return reply;
        }
    }

    /** KIP-848. Like the Java consumer, it acknowledges a new assignment at once. */
    private static final class ConsumerMember extends Member {
        private final String id = Uuid.randomUuid().toString();

        ConsumerMember(Group group, Socket socket) throws IOException {
            super(group, socket);
        }

        @Override
        void joinUntilSettled() throws Exception {
            ConsumerGroupHeartbeatRequestData next = heartbeat(0)
                    .setRebalanceTimeoutMs(TIMEOUT_MS)
                    .setSubscribedTopicNames(List.of(group.topic))
                    .setTopicPartitions(List.of());
            while (!group.settledAt.isDone()) {
                ConsumerGroupHeartbeatResponseData reply = send(next);
                next = heartbeat(reply.memberEpoch());
                List<Integer> assigned = reply.assignment() == null ? held
                        : reply.assignment().topicPartitions().stream()
                                .flatMap(topic -> topic.partitions().stream()).sorted().toList();
                if (assigned.equals(held)) {
                    Thread.sleep(group.heartbeatMs);
                    continue;
                }
                group.hold(this, assigned);
                next.setTopicPartitions(reply.assignment().topicPartitions().stream()
                        .map(topic -> new ConsumerGroupHeartbeatRequestData.TopicPartitions()
                                .setTopicId(topic.topicId()).setPartitions(topic.partitions()))
                        .toList());
            }
        }

        @Override
        void leave() throws IOException {
            send(heartbeat(-1));
        }

        private ConsumerGroupHeartbeatRequestData heartbeat(int epoch) {
            return new ConsumerGroupHeartbeatRequestData()
                    .setGroupId(group.id).setMemberId(id).setMemberEpoch(epoch);
        }

        private ConsumerGroupHeartbeatResponseData send(ApiMessage request) throws IOException {
            var reply = call(request, 1, new ConsumerGroupHeartbeatResponseData());
            Errors.forCode(reply.errorCode()).maybeThrow();
            return reply;
        }
    }

    /** Eager: it gives up its partitions before each join. The leader deals them out in turn. */
    private static final class ClassicMember extends Member {
        private String id = "";

        ClassicMember(Group group, Socket socket) throws IOException {
            super(group, socket);
        }

        @Override
        void joinUntilSettled() throws Exception {
            while (!group.settledAt.isDone()) {
                group.hold(this, List.of());
                JoinGroupResponseData joined = join();
                id = joined.memberId();
                if (!succeeded(joined.errorCode(), Errors.MEMBER_ID_REQUIRED) || !sync(joined)) {
                    continue;
                }
                do {
                    Thread.sleep(group.heartbeatMs);
                } while (!group.settledAt.isDone() && heartbeat(joined.generationId()));
            }
        }

        @Override
        void leave() throws IOException {
            var member = new LeaveGroupRequestData.MemberIdentity().setMemberId(id);
            var request = new LeaveGroupRequestData()
                    .setGroupId(group.id).setMembers(List.of(member));
            Errors.forCode(call(request, 5, new LeaveGroupResponseData()).errorCode()).maybeThrow();
        }

        private JoinGroupResponseData join() throws IOException {
            ByteBuffer topics =
                    ConsumerProtocol.serializeSubscription(new Subscription(List.of(group.topic)));
            JoinGroupRequestData request = new JoinGroupRequestData()
                    .setGroupId(group.id).setMemberId(id).setProtocolType("consumer")
                    .setSessionTimeoutMs(TIMEOUT_MS).setRebalanceTimeoutMs(TIMEOUT_MS);
            request.protocols().add(new JoinGroupRequestData.JoinGroupRequestProtocol()
                    .setName("roundrobin").setMetadata(topics.array()));
            return call(request, 9, new JoinGroupResponseData());
        }

        private boolean sync(JoinGroupResponseData joined) throws IOException {
            SyncGroupRequestData request = new SyncGroupRequestData()
                    .setGroupId(group.id).setMemberId(id).setGenerationId(joined.generationId())
                    .setProtocolType("consumer").setProtocolName(joined.protocolName());
            int count = joined.members().size();
            for (int place = 0; place < count; place++) {
                List<TopicPartition> share = new ArrayList<>();
                for (int partition = place; partition < group.size; partition += count) {
                    share.add(new TopicPartition(group.topic, partition));
                }
                ByteBuffer encoded = ConsumerProtocol.serializeAssignment(new Assignment(share));
                request.assignments().add(new SyncGroupRequestData.SyncGroupRequestAssignment()
                        .setMemberId(joined.members().get(place).memberId())
                        .setAssignment(encoded.array()));
            }
            SyncGroupResponseData reply = call(request, 5, new SyncGroupResponseData());
            if (!succeeded(reply.errorCode(), Errors.REBALANCE_IN_PROGRESS)) {
                return false;
            }
            Assignment share =
                    ConsumerProtocol.deserializeAssignment(ByteBuffer.wrap(reply.assignment()));
            group.hold(this, share.partitions().stream().map(TopicPartition::partition).toList());
            return true;
        }

        private boolean heartbeat(int generation) throws IOException {
            HeartbeatRequestData request = new HeartbeatRequestData()
                    .setGroupId(group.id).setMemberId(id).setGenerationId(generation);
            short code = call(request, 4, new HeartbeatResponseData()).errorCode();
            return succeeded(code, Errors.REBALANCE_IN_PROGRESS);
        }

        /** Throws any error but the one that asks for another join. */
        private static boolean succeeded(short code, Errors joinAgain) {
            if (code == joinAgain.code()) {
                return false;
            }
            Errors.forCode(code).maybeThrow();
            return true;
        }
    }
}

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.api.transaction.TransactionOp;
import org.apache.curator.framework.recipes.cache.ChildData;
import org.apache.curator.framework.recipes.cache.CuratorCache;
import org.apache.curator.framework.recipes.cache.CuratorCacheListener;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreV2;
import org.apache.curator.framework.recipes.locks.Lease;
import org.apache.curator.framework.recipes.nodes.PersistentNode;
import org.apache.curator.retry.RetryNTimes;
import org.apache.curator.x.discovery.ServiceCache;
import org.apache.curator.x.discovery.ServiceDiscovery;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;
import org.apache.curator.x.discovery.ServiceInstance;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;

/** Checks Curator's recipes. The arguments are a connect string and the checks to run. */
public final class CuratorRecipes {
  private static final int WAIT_SECONDS = 60;
  private static final int REFUSAL_MILLISECONDS = 200;

  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final BlockingQueue<String> events = new LinkedBlockingQueue<>();
  private final String connectString;
  private final CuratorFramework first;
  private final CuratorFramework second;

  private CuratorRecipes(String connectString) throws InterruptedException {
    this.connectString = connectString;
    this.first = connect();
    this.second = connect();
  }

  public static void main(String[] arguments) {
    try {
      for (String check : Arrays.copyOfRange(arguments, 1, arguments.length)) {
        new CuratorRecipes(arguments[0]).run(check);
        System.out.println("passed " + check);
      }
    } catch (Exception failure) {
      failure.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  private void run(String check) throws Exception {
    switch (check) {
      case "a_mutex_loses_no_increment" -> mutex();
      case "readers_share_a_lock_that_a_writer_has_alone" -> readWriteLock();
      case "a_semaphore_limits_its_leases" -> semaphore();
      case "a_leader_latch_passes_on_when_its_session_ends" -> leaderLatch();
      case "curator_cache_reports_each_change" -> curatorCache();
      case "the_older_caches_report_each_change" -> {
        pathChildrenCache();
        nodeCache();
        treeCache();
      }
      case "service_discovery_follows_instances" -> serviceDiscovery();
      case "a_persistent_node_comes_back" -> persistentNode();
      case "a_transaction_is_all_or_nothing" -> transaction();
      default -> throw new IllegalArgumentException(check);
    }
    // Curator replaces its connect string with any servers that /zookeeper/config lists.
    String servers = first.getZookeeperClient().getCurrentConnectionString();
    same("the connect string", servers, connectString);
    first.close();
    second.close();
  }

  private void mutex() throws Exception {
    first.create().forPath("/count", bytes("0"));
    List<Callable<Void>> workers = new ArrayList<>();
    for (CuratorFramework client : List.of(first, second, first, second)) {
      InterProcessMutex mutex = new InterProcessMutex(client, "/locks/mutex");
      workers.add(
          () -> {
            for (int turn = 0; turn < 10; turn++) {
              same("acquiring", mutex.acquire(WAIT_SECONDS, SECONDS), true);
              int count = Integer.parseInt(text(client.getData().forPath("/count")));
              client.setData().forPath("/count", bytes(String.valueOf(count + 1)));
              mutex.release();
            }
            return null;
          });
    }
    for (Future<Void> worker : threads.invokeAll(workers)) {
      worker.get();
    }
    same("the count", text(first.getData().forPath("/count")), "40");
  }

  private void readWriteLock() throws Exception {
    InterProcessReadWriteLock one = new InterProcessReadWriteLock(first, "/locks/shared");
    InterProcessReadWriteLock other = new InterProcessReadWriteLock(second, "/locks/shared");
    same("the first reader", one.readLock().acquire(WAIT_SECONDS, SECONDS), true);
    same("the second reader", other.readLock().acquire(WAIT_SECONDS, SECONDS), true);
    other.readLock().release();
    same("an early writer", other.writeLock().acquire(REFUSAL_MILLISECONDS, MILLISECONDS), false);
    Future<Boolean> writer = threads.submit(() -> other.writeLock().acquire(WAIT_SECONDS, SECONDS));
    eventually("the tickets", () -> first.getChildren().forPath("/locks/shared").size(), 2);
    one.readLock().release();
    same("the waiting writer", writer.get(), true);
    same("a late reader", one.readLock().acquire(REFUSAL_MILLISECONDS, MILLISECONDS), false);
  }

  private void semaphore() throws Exception {
    InterProcessSemaphoreV2 one = new InterProcessSemaphoreV2(first, "/semaphore", 2);
    InterProcessSemaphoreV2 other = new InterProcessSemaphoreV2(second, "/semaphore", 2);
    Collection<Lease> leases = one.acquire(2, WAIT_SECONDS, SECONDS);
    same("the leases", leases.size(), 2);
    same("a third lease", other.acquire(REFUSAL_MILLISECONDS, MILLISECONDS), null);
    Future<Lease> waiter = threads.submit(() -> other.acquire(WAIT_SECONDS, SECONDS));
    eventually("the participants", () -> one.getParticipantNodes().size(), 3);
    leases.iterator().next().close();
    same("whether the waiter has a lease", waiter.get() != null, true);
  }

  private void leaderLatch() throws Exception {
    CuratorFramework leaving = connect();
    LeaderLatch leader = new LeaderLatch(leaving, "/latch", "leader");
    leader.start();
    same("the first leadership", leader.await(WAIT_SECONDS, SECONDS), true);
    LeaderLatch follower = new LeaderLatch(second, "/latch", "follower");
    follower.start();
    eventually("the participants", () -> follower.getParticipants().size(), 2);
    same("the leader", follower.getLeader().getId(), "leader");
    same("an early leadership", follower.hasLeadership(), false);
    leaving.close();
    same("the second leadership", follower.await(WAIT_SECONDS, SECONDS), true);
    same("the next leader", follower.getLeader().getId(), "follower");
    follower.close();
  }

  private void curatorCache() throws Exception {
    second.create().forPath("/cache", bytes("root"));
    try (CuratorCache cache = CuratorCache.build(first, "/cache")) {
      cache
          .listenable()
          .addListener(
              CuratorCacheListener.builder()
                  .forAll((type, before, after) -> record(type, after == null ? before : after))
                  .forInitialized(() -> events.add("INITIALIZED"))
                  .build());
      cache.start();
      hears("NODE_CREATED /cache=root");
      hears("INITIALIZED");
      second.create().forPath("/cache/a", bytes("1"));
      hears("NODE_CREATED /cache/a=1");
      changesAreHeard("/cache/a/deep", "NODE_CREATED", "NODE_CHANGED", "NODE_DELETED");
      same("the cached nodes", cache.size(), 2);
    }
  }

  // The older caches are named in full, since importing a deprecated class is a warning.
  @SuppressWarnings("deprecation")
  private void pathChildrenCache() throws Exception {
    second.create().forPath("/children");
    try (var cache =
        new org.apache.curator.framework.recipes.cache.PathChildrenCache(
            first, "/children", true)) {
      cache.getListenable().addListener((from, event) -> record(event.getType(), event.getData()));
      cache.start(
          org.apache.curator.framework.recipes.cache.PathChildrenCache.StartMode
              .POST_INITIALIZED_EVENT);
      hears("INITIALIZED");
      changesAreHeard("/children/a", "CHILD_ADDED", "CHILD_UPDATED", "CHILD_REMOVED");
    }
  }

  @SuppressWarnings("deprecation")
  private void nodeCache() throws Exception {
    try (var cache = new org.apache.curator.framework.recipes.cache.NodeCache(first, "/node")) {
      cache.getListenable().addListener(() -> record("NOW", cache.getCurrentData()));
      cache.start();
      second.create().forPath("/node", bytes("1"));
      hears("NOW /node=1");
      second.setData().forPath("/node", bytes("2"));
      hears("NOW /node=2");
      second.delete().forPath("/node");
      hears("NOW");
    }
  }

  @SuppressWarnings("deprecation")
  private void treeCache() throws Exception {
    second.create().forPath("/tree", bytes("root"));
    try (var cache = new org.apache.curator.framework.recipes.cache.TreeCache(first, "/tree")) {
      cache.getListenable().addListener((from, event) -> record(event.getType(), event.getData()));
      cache.start();
      hears("NODE_ADDED /tree=root");
      hears("INITIALIZED");
      second.create().forPath("/tree/a", bytes("1"));
      hears("NODE_ADDED /tree/a=1");
      changesAreHeard("/tree/a/deep", "NODE_ADDED", "NODE_UPDATED", "NODE_REMOVED");
    }
  }

  /** Creates and changes an ephemeral node, and then ends its session. */
  private void changesAreHeard(String path, String created, String changed, String deleted)
      throws Exception {
    try (CuratorFramework owner = connect()) {
      owner.create().withMode(CreateMode.EPHEMERAL).forPath(path, bytes("old"));
      hears(created + " " + path + "=old");
      owner.setData().forPath(path, bytes("new"));
      hears(changed + " " + path + "=new");
    }
    hears(deleted + " " + path + "=new");
  }

  private void serviceDiscovery() throws Exception {
    CuratorFramework leaving = connect();
    try (ServiceDiscovery<Void> consumer = discovery(first);
        ServiceDiscovery<Void> provider = discovery(second);
        ServiceCache<Void> cache = consumer.serviceCacheBuilder().name("api").build()) {
      provider.registerService(instance("a", 1));
      cache.start();
      same("the first ports", ports(cache.getInstances()), List.of(1));
      discovery(leaving).registerService(instance("b", 2));
      eventually("the ports of two instances", () -> ports(cache.getInstances()), List.of(1, 2));
      same("the names", List.copyOf(consumer.queryForNames()), List.of("api"));
      provider.updateService(instance("a", 3));
      eventually("the ports after an update", () -> ports(cache.getInstances()), List.of(2, 3));
      leaving.close();
      eventually("the ports after a session's end", () -> ports(cache.getInstances()), List.of(3));
      same("the queried ports", ports(consumer.queryForInstances("api")), List.of(3));
    }
  }

  private static ServiceDiscovery<Void> discovery(CuratorFramework client) throws Exception {
    ServiceDiscovery<Void> discovery =
        ServiceDiscoveryBuilder.builder(Void.class).client(client).basePath("/services").build();
    discovery.start();
    return discovery;
  }

  private static ServiceInstance<Void> instance(String id, int port) throws Exception {
    return ServiceInstance.<Void>builder().name("api").id(id).port(port).build();
  }

  private static List<Integer> ports(Collection<ServiceInstance<Void>> instances) {
    List<Integer> ports = new ArrayList<>();
    instances.forEach(instance -> ports.add(instance.getPort()));
    Collections.sort(ports);
    return ports;
  }

  private void persistentNode() throws Exception {
    String path = "/workers/a";
    try (PersistentNode node =
        new PersistentNode(first, CreateMode.EPHEMERAL, false, path, bytes("up"))) {
      node.start();
      same("the first create", node.waitForInitialCreate(WAIT_SECONDS, SECONDS), true);
      second.delete().forPath(path);
      eventually("whether it is back", () -> second.checkExists().forPath(path) != null, true);
      long session = first.getZookeeperClient().getZooKeeper().getSessionId();
      same("its owner", second.checkExists().forPath(path).getEphemeralOwner(), session);
    }
    eventually("the closed node", () -> second.checkExists().forPath(path), null);
  }

  private void transaction() throws Exception {
    TransactionOp op = first.transactionOp();
    first
        .transaction()
        .forOperations(
            op.create().forPath("/order", bytes("new")),
            op.create().withMode(CreateMode.PERSISTENT_SEQUENTIAL).forPath("/order/item-"),
            op.setData().withVersion(0).forPath("/order", bytes("paid")));
    try {
      first
          .transaction()
          .forOperations(
              op.delete().forPath("/order/item-0000000000"),
              op.check().withVersion(0).forPath("/order"),
              op.setData().forPath("/order", bytes("cancelled")));
      throw new IllegalStateException("a transaction passed a check of an old version");
    } catch (KeeperException.BadVersionException refused) {
      same("the results", refused.getResults().size(), 3);
    }
    same("the order", text(second.getData().forPath("/order")), "paid");
    same("its items", second.getChildren().forPath("/order"), List.of("item-0000000000"));
  }

  private CuratorFramework connect() throws InterruptedException {
    CuratorFramework client =
        CuratorFrameworkFactory.newClient(connectString, 40_000, 30_000, new RetryNTimes(0, 0));
    client.start();
    same("connecting", client.blockUntilConnected(WAIT_SECONDS, SECONDS), true);
    return client;
  }

  private void record(Object type, ChildData node) {
    // A cache that starts just after its client may still hear of that first connection.
    if (!type.toString().equals("CONNECTION_RECONNECTED")) {
      events.add(type + (node == null ? "" : " " + node.getPath() + "=" + text(node.getData())));
    }
  }

  private void hears(String event) throws InterruptedException {
    same("the next event", events.poll(WAIT_SECONDS, SECONDS), event);
  }

  private static void eventually(String what, Callable<Object> look, Object expected)
      throws Exception {
    long deadline = System.nanoTime() + SECONDS.toNanos(WAIT_SECONDS);
    Object actual = look.call();
    while (!Objects.equals(actual, expected) && System.nanoTime() < deadline) {
      Thread.sleep(20);
      actual = look.call();
    }
    same(what, actual, expected);
  }

  private static void same(String what, Object actual, Object expected) {
    if (!Objects.equals(actual, expected)) {
      throw new IllegalStateException(what + ": expected " + expected + ", got " + actual);
    }
  }

  private static byte[] bytes(String text) {
    return text.getBytes(UTF_8);
  }

  private static String text(byte[] bytes) {
    return new String(bytes, UTF_8);
  }
}

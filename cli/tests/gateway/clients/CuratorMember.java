import static java.nio.charset.StandardCharsets.UTF_8;

import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.api.CuratorWatcher;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.RetryForever;
import org.apache.zookeeper.AddWatchMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.Watcher.Event.EventType;

/** A member on Curator. members.rs describes its arguments and what it prints. */
public final class CuratorMember {
  private CuratorMember() {}

  public static void main(String[] arguments) throws Exception {
    CuratorFramework client =
        CuratorFrameworkFactory.newClient(arguments[0], 40_000, 15_000, new RetryForever(100));
    client
        .getConnectionStateListenable()
        .addListener(
            (ignored, state) -> {
              if (state == ConnectionState.LOST) {
                System.out.println("expired");
              } else if (state == ConnectionState.RECONNECTED) {
                // A persistent watch does not report what changed while its client was away.
                reportSignal(client);
              }
            });
    client.start();

    // The watch is set once, so it works after a reconnect only if the server has restored it.
    CuratorWatcher watcher =
        event -> {
          if (event.getType() == EventType.NodeDataChanged) {
            reportSignal(client);
          }
        };
    client
        .watchers()
        .add()
        .withMode(AddWatchMode.PERSISTENT)
        .usingWatcher(watcher)
        .forPath("/signal");

    Thread writer = new Thread(() -> write(client, arguments[2]));
    writer.setDaemon(true);
    writer.start();

    InterProcessMutex mutex = new InterProcessMutex(client, arguments[1]);
    mutex.acquire();
    System.out.println("locked");
    System.in.readAllBytes();
    mutex.release();
    System.exit(0);
  }

  private static void reportSignal(CuratorFramework client) {
    try {
      System.out.println("saw " + new String(client.getData().forPath("/signal"), UTF_8));
    } catch (Exception failure) {
      fail(failure);
    }
  }

  private static void write(CuratorFramework client, String folder) {
    try {
      for (int number = 0; ; number++) {
        try {
          client.create().forPath(folder + "/" + number);
          System.out.println("wrote " + number);
        } catch (KeeperException.NodeExistsException repeated) {
          // Curator sent the request again after a lost reply, so it was never acknowledged.
        }
        Thread.sleep(50);
      }
    } catch (Exception failure) {
      fail(failure);
    }
  }

  private static void fail(Exception failure) {
    failure.printStackTrace();
    System.exit(1);
  }
}

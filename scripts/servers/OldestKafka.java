import java.util.Properties;
import kafka.server.KafkaServerStartable;
import org.apache.kafka.common.utils.Utils;
import org.apache.log4j.BasicConfigurator;
import org.apache.log4j.Level;
import org.apache.log4j.Logger;
import org.apache.zookeeper.server.NIOServerCnxnFactory;
import org.apache.zookeeper.server.ZooKeeperServer;

/** Runs a broker from before KRaft, and its ZooKeeper, in one process. The argument is its server.properties. */
public class OldestKafka {
    public static void main(String[] arguments) throws Exception {
        BasicConfigurator.configure();
        Logger.getRootLogger().setLevel(Level.WARN);
        Properties properties = Utils.loadProps(arguments[0]);
        String address = properties.getProperty("zookeeper.connect");
        var folder = new java.io.File(properties.getProperty("log.dirs") + "-zookeeper");
        var zookeeper = new NIOServerCnxnFactory();
        zookeeper.configure(new java.net.InetSocketAddress(Utils.getHost(address), Utils.getPort(address)), 0);
        zookeeper.startup(new ZooKeeperServer(folder, folder, ZooKeeperServer.DEFAULT_TICK_TIME));
        KafkaServerStartable broker = KafkaServerStartable.fromProps(properties);
        Runtime.getRuntime().addShutdownHook(new Thread(broker::shutdown));
        broker.startup();
        System.out.println("Kafka Server started");
        broker.awaitShutdown();
    }
}

import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.common.internals.Topic;
import org.apache.kafka.common.utils.Utils;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/**
 * Refuses topics and their settings, as a managed service does. The broker's property topic.policy.file names a
 * file that is read for each request. Each line is NAME=PATTERN, with the values that are allowed. NAME is a
 * setting, "*" for all other settings, "topic" or "partitions". With "later." before it, it is for changes.
 */
public class TopicPolicy implements CreateTopicPolicy, AlterConfigPolicy {
    private String file;
    private String data;

    public void configure(Map<String, ?> properties) {
        file = (String) properties.get("topic.policy.file");
        data = (String) properties.get("log.dirs");
    }

    public void validate(CreateTopicPolicy.RequestMetadata request) {
        if (Topic.isInternal(request.topic())) {
            return;
        }
        Properties rules = rules();
        require("topic", request.topic(), rules.getProperty("topic"));
        require("partitions", String.valueOf(request.numPartitions()), rules.getProperty("partitions"));
        request.configs().forEach((name, value) -> require(name, value, patternOf(name, rules)));
    }

    public void validate(AlterConfigPolicy.RequestMetadata request) {
        // The controller also asks about a topic that it is creating.
        if (!new File(data, request.resource().name() + "-0").exists()) {
            return;
        }
        Properties rules = rules();
        request.configs().forEach((name, value) ->
            require(name, String.valueOf(value), rules.getProperty("later." + name, patternOf(name, rules))));
    }

    public void close() {}

    private static String patternOf(String setting, Properties rules) {
        return rules.getProperty(setting, rules.getProperty("*"));
    }

    private static void require(String name, String value, String pattern) {
        if (pattern != null && !value.matches(pattern)) {
            throw new PolicyViolationException("the service does not allow " + name + " to be " + value);
        }
    }

    private Properties rules() {
        try {
            return Utils.loadProps(file);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}

// Reads records as other projects' consumers do. Each line of standard input is a reader's name and
// a value, and gets a line with what that reader finds in it.

import io.apicurio.registry.serde.avro.AvroKafkaDeserializer;
import io.cloudevents.jackson.JsonFormat;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import org.apache.flink.api.common.functions.util.ListCollector;
import org.apache.flink.api.common.serialization.DeserializationSchema;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.formats.common.TimestampFormat;
import org.apache.flink.formats.json.canal.CanalJsonDeserializationSchema;
import org.apache.flink.formats.json.debezium.DebeziumJsonDeserializationSchema;
import org.apache.flink.formats.json.maxwell.MaxwellJsonDeserializationSchema;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.DataType;
import org.apache.kafka.common.header.internals.RecordHeaders;

public class Readers {
  static final DataType BIRDS =
      DataTypes.ROW(
          DataTypes.FIELD("id", DataTypes.INT()),
          DataTypes.FIELD("name", DataTypes.STRING()),
          DataTypes.FIELD("mass", DataTypes.DECIMAL(30, 2)),
          DataTypes.FIELD("pin", DataTypes.STRING()));

  public static void main(String[] arguments) throws Exception {
    var rows = TypeInformation.of(RowData.class);
    Map<String, DeserializationSchema<RowData>> flink =
        Map.of(
            "debezium",
            new DebeziumJsonDeserializationSchema(BIRDS, List.of(), rows, false, false, TimestampFormat.SQL),
            "maxwell",
            new MaxwellJsonDeserializationSchema(BIRDS, List.of(), rows, false, TimestampFormat.SQL),
            "canal",
            CanalJsonDeserializationSchema.builder(BIRDS, List.of(), rows).build());
    for (var format : flink.values()) format.open(null);

    var out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = in.readLine()) != null; ) {
      String[] parts = line.split(" ", 2);
      byte[] value = parts[1].getBytes(StandardCharsets.UTF_8);
      out.println(
          switch (parts[0]) {
            case "cloudevents" -> event(value);
            case "apicurio" -> avro(parts[1].split(" "));
            default -> changes(flink.get(parts[0]), value);
          });
    }
    // The registry's client keeps threads.
    System.exit(0);
  }

  // Takes the registry's URL, "key" or "value", the bytes, and each header's name and bytes.
  static String avro(String[] words) {
    var base64 = Base64.getDecoder();
    var headers = new RecordHeaders();
    for (int at = 3; at < words.length; at += 2) headers.add(words[at], base64.decode(words[at + 1]));
    var deserializer = new AvroKafkaDeserializer<Object>();
    deserializer.configure(Map.of("apicurio.registry.url", words[0]), words[1].equals("key"));
    return deserializer.deserialize("topic", headers, base64.decode(words[2])).toString();
  }

  static String changes(DeserializationSchema<RowData> format, byte[] value) throws Exception {
    var rows = new ArrayList<RowData>();
    format.deserialize(value, new ListCollector<>(rows));
    var changes = new StringJoiner("\t");
    for (var row : rows) changes.add(((GenericRowData) row).toString());
    return changes.toString();
  }

  static String event(byte[] value) {
    var event = new JsonFormat().deserialize(value);
    var data = new String(event.getData().toBytes(), StandardCharsets.UTF_8);
    var time = event.getTime().toInstant().toEpochMilli();
    return String.join("\t", event.getId(), "" + time, "" + event.getExtension("iodebeziumop"), data);
  }
}

// Reads records as other projects' consumers do. Each line of standard input is a reader's name and
// a value, and gets a line with what that reader finds in it.

import io.cloudevents.jackson.JsonFormat;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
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
      out.println(parts[0].equals("cloudevents") ? event(value) : changes(flink.get(parts[0]), value));
    }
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

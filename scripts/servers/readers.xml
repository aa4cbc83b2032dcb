<!-- Readers that judge the records: Flink's formats for changes, the CloudEvents SDK, and Apicurio's converter. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>binwake</groupId>
  <artifactId>readers</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.flink</groupId>
      <artifactId>flink-json</artifactId>
      <version>1.20.1</version>
    </dependency>
    <dependency>
      <groupId>org.apache.flink</groupId>
      <artifactId>flink-table-common</artifactId>
      <version>1.20.1</version>
    </dependency>
    <dependency>
      <groupId>io.cloudevents</groupId>
      <artifactId>cloudevents-json-jackson</artifactId>
      <version>4.0.1</version>
    </dependency>
    <dependency>
      <groupId>io.apicurio</groupId>
      <artifactId>apicurio-registry-utils-converter</artifactId>
      <version>2.3.1.Final</version>
      <exclusions>
        <!-- It needs a jar that Maven Central lacks. -->
        <exclusion>
          <groupId>io.apicurio</groupId>
          <artifactId>apicurio-registry-serdes-jsonschema-serde</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>

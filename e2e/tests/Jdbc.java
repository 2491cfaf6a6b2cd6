import java.sql.*;

/** Uses PostgreSQL's JDBC driver as a tool would, and prints what it gets. */
class Jdbc {
  public static void main(String[] arguments) throws SQLException {
    try (Connection connection = DriverManager.getConnection(arguments[0])) {
      print(connection.getMetaData().getTables(null, "plant", "%", new String[] {"TABLE"}), "TABLE_NAME");
      print(connection.getMetaData().getColumns(null, "plant", "readings", "%"), "TYPE_NAME");

      connection.setAutoCommit(false);
      PreparedStatement query =
          connection.prepareStatement("SELECT time, temp FROM readings WHERE sensor = ? AND time >= ? ORDER BY 1");
      query.setFetchSize(2);
      query.setString(1, "boiler");
      query.setTimestamp(2, new Timestamp(0));
      // From the fifth time on, the driver uses a named statement and the binary format.
      for (int turn = 0; turn < 7; turn++) {
        print(query.executeQuery(), "temp");
      }
      connection.commit();
    }
  }

  static void print(ResultSet rows, String column) throws SQLException {
    StringBuilder line = new StringBuilder();
    while (rows.next()) {
      line.append(rows.getObject(column)).append(' ');
    }
    System.out.println(line.toString().trim());
  }
}

-- The catalog views. Their base tables, which views.rs makes, hold only what the user may read.
-- The OIDs 2, 10 and 11 are those of PostgreSQL's heap, its first user and pg_catalog.

CREATE VIEW information_schema.schemata AS
SELECT catalog AS catalog_name, name AS schema_name, 'root' AS schema_owner
FROM "runnel.catalog".databases;

CREATE VIEW information_schema.tables AS
SELECT catalog AS table_catalog, database AS table_schema, name AS table_name, 'BASE TABLE' AS table_type
FROM "runnel.catalog".tables;

CREATE VIEW information_schema.columns AS
SELECT t.catalog AS table_catalog, t.database AS table_schema, t.name AS table_name, c.name AS column_name,
    c.number AS ordinal_position, CAST(NULL AS TEXT) AS column_default,
    CASE WHEN c.number = 1 THEN 'NO' ELSE 'YES' END AS is_nullable, y.sql_name AS data_type,
    CAST(NULL AS BIGINT) AS character_maximum_length, c.digits AS numeric_precision, c.scale AS numeric_scale,
    y.name AS udt_name, c.category AS column_category
FROM "runnel.catalog".tables t
JOIN "runnel.catalog".columns c ON c.table_oid = t.oid
JOIN "runnel.catalog".types y ON y.oid = c.type_oid;

CREATE VIEW pg_catalog.pg_namespace AS
SELECT oid, name AS nspname, 10 AS nspowner, CAST(NULL AS TEXT) AS nspacl FROM "runnel.catalog".databases
UNION ALL
SELECT 11 AS oid, 'pg_catalog' AS nspname, 10 AS nspowner, CAST(NULL AS TEXT) AS nspacl;

CREATE VIEW pg_catalog.pg_class AS
SELECT oid, name AS relname, database_oid AS relnamespace, 'r' AS relkind, 10 AS relowner, 2 AS relam,
    0 AS reloftype, 0 AS reltablespace, 0 AS reltoastrelid, 0 AS relchecks, -1 AS reltuples,
    false AS relhasindex, false AS relhasrules, false AS relhastriggers, false AS relhassubclass,
    false AS relrowsecurity, false AS relforcerowsecurity, false AS relispartition,
    'p' AS relpersistence, 'd' AS relreplident, CAST(NULL AS TEXT) AS reloptions, CAST(NULL AS TEXT) AS relacl
FROM "runnel.catalog".tables;

CREATE VIEW pg_catalog.pg_tables AS
SELECT database AS schemaname, name AS tablename, 'root' AS tableowner FROM "runnel.catalog".tables;

CREATE VIEW pg_catalog.pg_attribute AS
SELECT c.table_oid AS attrelid, c.name AS attname, c.number AS attnum, c.type_oid AS atttypid,
    c.modifier AS atttypmod, y.size AS attlen, c.number = 1 AS attnotnull, false AS attisdropped,
    false AS atthasdef, 0 AS attcollation, '' AS attidentity, '' AS attgenerated, 'p' AS attstorage,
    '' AS attcompression, -1 AS attstattarget
FROM "runnel.catalog".columns c
JOIN "runnel.catalog".types y ON y.oid = c.type_oid;

CREATE VIEW pg_catalog.pg_type AS
SELECT oid, name AS typname, 11 AS typnamespace, size AS typlen, 'b' AS typtype, 0 AS typbasetype, -1 AS typtypmod,
    false AS typnotnull, 0 AS typcollation, 0 AS typelem, 0 AS typarray, 0 AS typrelid, ',' AS typdelim
FROM "runnel.catalog".types;

CREATE VIEW pg_catalog.pg_database AS
SELECT DISTINCT 1 AS oid, catalog AS datname, 10 AS datdba, 6 AS encoding, 'C' AS datcollate, 'C' AS datctype,
    false AS datistemplate, true AS datallowconn
FROM "runnel.catalog".databases;

CREATE VIEW pg_catalog.pg_settings AS
SELECT name, setting FROM "runnel.catalog".settings;

CREATE VIEW pg_catalog.pg_am AS
SELECT 2 AS oid, 'heap' AS amname;

-- Of the catalogs that are always empty, these two need columns, since clients name them in outer joins.

CREATE VIEW pg_catalog.pg_attrdef AS
SELECT 0 AS adrelid, 0 AS adnum, '' AS adbin WHERE false;

CREATE VIEW pg_catalog.pg_description AS
SELECT 0 AS objoid, 0 AS classoid, 0 AS objsubid, '' AS description WHERE false;

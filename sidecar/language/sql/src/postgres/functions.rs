//! PostgreSQL's functions that tell of the session and the catalog.

use datafusion::common::{Result, plan_datafusion_err};
use itertools::Itertools;
use runnel_model::ROOT_USER;
use sqlparser::{
    ast::{CaseWhen, Expr, helpers::attached_token::AttachedToken},
    dialect::PostgreSqlDialect,
    parser::Parser,
};

use super::types::PostgresType;
use crate::{
    ast::{self, literal, null, number},
    functions::failed,
    session::Session,
    tables::Tables,
    views::table_oid,
};

/// What the functions answer from.
pub(super) struct Facts<'a> {
    pub(super) tables: &'a dyn Tables,
    pub(super) session: &'a Session,
    pub(super) user: &'a str,
}

impl Facts<'_> {
    /// The expression that a call stands for, or `None` if the function is not one of these.
    pub(super) fn expand(&self, name: &str, arguments: &[&Expr]) -> Result<Option<Expr>> {
        let fill = |template: &str| {
            let arguments = arguments.iter().copied().cloned().collect_vec();
            ast::fill(template, &arguments).map_err(|cause| plan_datafusion_err!("{cause}"))
        };
        Ok(Some(match (name, arguments) {
            ("version", []) => {
                let (_, version) = self.session.get("server_version").map_err(failed)?;
                literal(format!("PostgreSQL {version} (Runnel {})", env!("CARGO_PKG_VERSION")))
            }
            ("current_user" | "session_user" | "user" | "current_role", []) => literal(self.user),
            ("current_database" | "current_catalog", []) => literal(&self.session.catalog),
            ("current_schema", []) => literal(self.session.database()),
            ("current_setting", [name, ..]) if let Some(name) = ast::text_of(name) => {
                literal(self.session.get(name).map_err(failed)?.1)
            }
            ("pg_get_userbyid", [_]) => literal(ROOT_USER),
            ("pg_encoding_to_char", [_]) => literal("UTF8"),
            ("pg_get_expr" | "obj_description" | "col_description" | "shobj_description", _) => {
                fill("CAST(NULL AS TEXT)")?
            }
            // The views show only what the user may read.
            ("has_schema_privilege" | "has_database_privilege" | "pg_type_is_visible", _) => {
                fill("true")?
            }
            ("pg_table_is_visible", [oid]) => {
                let own = self
                    .tables
                    .list()
                    .into_iter()
                    .filter(|table| **table.name.database() == *self.session.database());
                let list = own.map(|table| table_oid(table.id)).chain([0]).map(number).collect();
                Expr::InList { expr: Box::new((*oid).clone()), list, negated: false }
            }
            // The modifier is repeated, so it must be simple, or nested calls would multiply it.
            (
                "format_type",
                [oid, Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Value(_)],
            ) => {
                let digits = fill(
                    "CASE WHEN $2 > 4 THEN concat('(', ($2 - 4) / 65536, ',', ($2 - 4) % 65536, ')') ELSE '' END",
                )?;
                ast::call("concat", [type_name(oid), digits])
            }
            _ => return Ok(None),
        }))
    }

    /// The OID of the table with this name, or null if the user sees none.
    pub(super) fn oid_of(&self, name: &str) -> Expr {
        let parts = split_name(name).unwrap_or_default();
        let (database, table) = match &parts[..] {
            [table] => (self.session.database(), table),
            [database, table] => (database.as_str(), table),
            _ => return null(),
        };
        let found = self.tables.list().into_iter().find(|listed| {
            **listed.name.database() == *database && **listed.name.table() == **table
        });
        found.map_or_else(null, |listed| number(table_oid(listed.id)))
    }
}

/// The name of the type with this OID.
pub(super) fn type_name(oid: &Expr) -> Expr {
    let arm = |kind: PostgresType| CaseWhen {
        condition: number(kind as u32),
        result: literal(kind.sql_name()),
    };
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: Some(oid.clone().into()),
        conditions: PostgresType::ALL.map(arm).into(),
        else_result: None,
    }
}

/// The parts of a name like `plant."Boiler room"`, in lower case.
pub(super) fn split_name(name: &str) -> Option<Vec<String>> {
    let name = Parser::new(&PostgreSqlDialect {})
        .try_with_sql(name)
        .ok()?
        .parse_object_name(false)
        .ok()?;
    Some(ast::parts(&name).into_iter().map(str::to_lowercase).collect())
}

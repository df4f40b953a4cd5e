//! SQL statements, and the readers that decode their results.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::auto_increment::AutoIncrementColumn;
use super::row::{FromCell, Row};
use super::sql::Sql;

pub struct Statement {
    pub(super) text: String,
    /// Describes the statement or its target row in error messages.
    pub(super) error_context: String,
    /// The byte offset of each element of the list at the end of `text`. Empty if the statement
    /// cannot be split.
    pub(super) element_offsets: Vec<usize>,
    pub(super) auto_increment: Option<AutoIncrementColumn>,
}

/// A statement with placeholders. Each connection prepares it once, so later executions skip
/// parsing.
pub struct PreparedStatement {
    pub(super) text: Arc<str>,
    pub(super) error_context: String,
    pub(super) auto_increment: Option<AutoIncrementColumn>,
}

impl From<Statement> for PreparedStatement {
    fn from(Statement { text, error_context: about, auto_increment, .. }: Statement) -> Self {
        Self { text: text.into(), error_context: about, auto_increment }
    }
}

/// The values of a statement's OK packet.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExecuteResult {
    /// The affected row count. For an UPDATE it counts matched rows, changed or not.
    pub row_count: u64,
    pub insert_id: u64,
}

impl Statement {
    /// Prefixes `sql` with a comment containing `tag`, which appears in the process list and the
    /// slow query log.
    pub fn new(tag: &str, sql: Sql) -> Self {
        Self {
            text: format!("/* selection-executor {tag} */ {sql}"),
            error_context: tag.into(),
            element_offsets: Vec::new(),
            auto_increment: None,
        }
    }

    /// Builds a statement from `prefix` and the comma-separated `elements`. If it exceeds
    /// `max_allowed_packet`, the list is split into several statements with the same prefix. Their
    /// rows are then read as one result, and [`ExecuteResult`] describes the last statement.
    pub fn from_list<E>(
        tag: &str,
        prefix: &str,
        elements: impl IntoIterator<Item = E>,
        mut write_element: impl FnMut(E, &mut String),
    ) -> Self {
        let mut statement = Self::new(tag, Sql::from_trusted(prefix.to_owned()));
        for element in elements {
            statement.text.push(if statement.element_offsets.is_empty() { ' ' } else { ',' });
            statement.element_offsets.push(statement.text.len());
            write_element(element, &mut statement.text);
        }
        statement
    }

    /// Makes a list that exceeds `max_allowed_packet` an error, instead of several statements.
    #[must_use]
    pub fn forbid_splitting(self) -> Self {
        Self { element_offsets: Vec::new(), ..self }
    }

    /// Sets the AUTO_INCREMENT column of an INSERT, so that an exhausted range is reported as such.
    #[must_use]
    pub fn with_auto_increment(self, auto_increment: Option<AutoIncrementColumn>) -> Self {
        Self { auto_increment, ..self }
    }

    /// Sets the description of the target row for error messages, such as "the row of session 7".
    #[must_use]
    pub fn with_error_context(self, error_context: String) -> Self {
        Self { error_context, ..self }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Folds the rows as they arrive instead of buffering them, because a driver row uses several
    /// times the memory of its values.
    pub fn fold<'a, T: Send + 'a>(
        self,
        initial_value: T,
        add_row: impl FnMut(&mut T, &mut Row<'_>) -> Result<()> + Send + 'a,
    ) -> Query<'a, T> {
        Query {
            statements: vec![self],
            reader: Box::new(FoldReader { value: Ok(initial_value), add_row }),
        }
    }

    pub fn fetch_all<'a, T: Send + 'a>(
        self,
        mut read_row: impl FnMut(&mut Row<'_>) -> Result<T> + Send + 'a,
    ) -> Query<'a, Vec<T>> {
        self.fold(Vec::new(), move |values, row| read_row(row).map(|value| values.push(value)))
    }

    pub fn fetch_optional<'a, T: Send + 'a>(
        self,
        read_row: impl FnMut(&mut Row<'_>) -> Result<T> + Send + 'a,
    ) -> Query<'a, Option<T>> {
        self.fetch_all(read_row).map(|values| values.into_iter().next())
    }

    pub fn fetch_one<'a, T: Send + 'a>(
        self,
        read_row: impl FnMut(&mut Row<'_>) -> Result<T> + Send + 'a,
    ) -> Query<'a, T> {
        self.fetch_optional(read_row)
            .try_map(|value| value.context("the query returned no row, but one was expected"))
    }

    /// Reads the first column of every row.
    pub fn fetch_column<'a, T: FromCell + Send + 'a>(self) -> Query<'a, Vec<T>> {
        self.fetch_all(|row| row.read())
    }

    pub fn execute<'a>(self) -> Query<'a, ExecuteResult> {
        Query { statements: vec![self], reader: Box::new(ExecuteResult::default()) }
    }
}

/// A lazily executed list of statements with a result reader. The server stops at the first failing
/// statement.
#[must_use]
pub struct Query<'a, T> {
    pub(super) statements: Vec<Statement>,
    pub(super) reader: Box<dyn ResponseReader<T> + 'a>,
}

impl<'a, T: Send + 'a> Query<'a, T> {
    /// Creates a query that returns `value` without a round trip.
    pub fn from_value(value: T) -> Self {
        let add_row = |_: &mut T, _: &mut Row<'_>| Ok(());
        Self { statements: Vec::new(), reader: Box::new(FoldReader { value: Ok(value), add_row }) }
    }

    /// Appends `second` to this query, so that both run in one round trip.
    pub fn and<U: Send + 'a>(mut self, second: Query<'a, U>) -> Query<'a, (T, U)> {
        let second_start_index = self.statements.len();
        self.statements.extend(second.statements);
        let reader = PairReader { first: self.reader, second: second.reader, second_start_index };
        Query { statements: self.statements, reader: Box::new(reader) }
    }

    /// Applies [`Statement::with_error_context`] to every statement of the query.
    pub fn with_error_context(mut self, error_context: &str) -> Self {
        self.statements
            .iter_mut()
            .for_each(|statement| statement.error_context = error_context.into());
        self
    }

    /// Appends `second` like [`Self::and`], and returns only its result.
    pub fn then<U: Send + 'a>(self, second: Query<'a, U>) -> Query<'a, U> {
        self.and(second).map(|(_, second)| second)
    }

    /// Combines `queries` in order into one round trip.
    pub fn all(queries: impl IntoIterator<Item = Self>) -> Query<'a, Vec<T>> {
        let mut statements = Vec::new();
        let mut list = ListReader { readers: vec![], start_indexes: vec![] };
        for query in queries {
            list.start_indexes.push(statements.len());
            list.readers.push(query.reader);
            statements.extend(query.statements);
        }
        Query { statements, reader: Box::new(list) }
    }

    pub fn map<U: Send + 'a>(self, transform: impl FnOnce(T) -> U + Send + 'a) -> Query<'a, U> {
        self.try_map(|value| Ok(transform(value)))
    }

    /// Maps the result. `transform` runs after all statements of the round trip have executed, so
    /// its error cancels none of them.
    pub fn try_map<U: Send + 'a>(
        self,
        transform: impl FnOnce(T) -> Result<U> + Send + 'a,
    ) -> Query<'a, U> {
        Query {
            statements: self.statements,
            reader: Box::new(MapReader { inner: self.reader, transform }),
        }
    }
}

/// One part of a statement's response.
pub(super) enum ResponsePart<'r> {
    Row(Row<'r>),
    Completed(ExecuteResult),
}

/// Builds a query's result from the response parts of its statements. `statement_index` starts at
/// 0.
pub(super) trait ResponseReader<T>: Send {
    fn consume_part(&mut self, statement_index: usize, reply: ResponsePart<'_>);
    fn finish(self: Box<Self>) -> Result<T>;
}

impl ResponseReader<Self> for ExecuteResult {
    fn consume_part(&mut self, _: usize, reply: ResponsePart<'_>) {
        if let ResponsePart::Completed(done) = reply {
            *self = done;
        }
    }

    fn finish(self: Box<Self>) -> Result<Self> {
        Ok(*self)
    }
}

struct FoldReader<T, F> {
    value: Result<T>,
    add_row: F,
}

impl<T: Send, F: FnMut(&mut T, &mut Row<'_>) -> Result<()> + Send> ResponseReader<T>
    for FoldReader<T, F>
{
    /// Skips the remaining rows after a decoding error, so that the connection stays usable.
    fn consume_part(&mut self, _: usize, reply: ResponsePart<'_>) {
        if let (Ok(value), ResponsePart::Row(mut row)) = (&mut self.value, reply)
            && let Err(error) = (self.add_row)(value, &mut row)
        {
            self.value = Err(error);
        }
    }

    fn finish(self: Box<Self>) -> Result<T> {
        self.value
    }
}

struct PairReader<'a, T, U> {
    first: Box<dyn ResponseReader<T> + 'a>,
    second: Box<dyn ResponseReader<U> + 'a>,
    /// The index of the second query's first statement.
    second_start_index: usize,
}

impl<T, U> ResponseReader<(T, U)> for PairReader<'_, T, U> {
    fn consume_part(&mut self, statement_index: usize, reply: ResponsePart<'_>) {
        match statement_index.checked_sub(self.second_start_index) {
            None => self.first.consume_part(statement_index, reply),
            Some(statement_index) => self.second.consume_part(statement_index, reply),
        }
    }

    fn finish(self: Box<Self>) -> Result<(T, U)> {
        Ok((self.first.finish()?, self.second.finish()?))
    }
}

struct ListReader<'a, T> {
    readers: Vec<Box<dyn ResponseReader<T> + 'a>>,
    /// The index of each query's first statement.
    start_indexes: Vec<usize>,
}

impl<T> ResponseReader<Vec<T>> for ListReader<'_, T> {
    fn consume_part(&mut self, statement_index: usize, reply: ResponsePart<'_>) {
        let query_index = self.start_indexes.partition_point(|start| *start <= statement_index) - 1;
        self.readers[query_index]
            .consume_part(statement_index - self.start_indexes[query_index], reply);
    }

    fn finish(self: Box<Self>) -> Result<Vec<T>> {
        self.readers.into_iter().map(ResponseReader::finish).collect()
    }
}

struct MapReader<'a, T, F> {
    inner: Box<dyn ResponseReader<T> + 'a>,
    transform: F,
}

impl<T, U, F: FnOnce(T) -> Result<U> + Send> ResponseReader<U> for MapReader<'_, T, F> {
    fn consume_part(&mut self, statement_index: usize, reply: ResponsePart<'_>) {
        self.inner.consume_part(statement_index, reply);
    }

    fn finish(self: Box<Self>) -> Result<U> {
        self.inner.finish().and_then(self.transform)
    }
}

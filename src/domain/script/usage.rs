//! Static analysis of a script: the input columns that a hook can read, and the keys that it can
//! return.
//!
//! A station row contains its id and a ledger row is unique, so a cache keyed on a whole input would
//! never hit. The analysis tracks the variables that may alias the input or one of its entries,
//! regardless of control flow. Reading a constant key of an alias records that key. Any other use,
//! such as a method call or storing it in a map, records all of its columns.

use std::collections::{BTreeMap, BTreeSet};

use rhai::{
    AST, ASTFlags, Array, Dynamic, Expr, FnCallExpr, FnPtr, Map, Position, ScriptFuncDef, Stmt,
};

/// The columns of a row that are read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnSet {
    All,
    Only(BTreeSet<String>),
}

impl ColumnSet {
    pub const EMPTY: Self = Self::Only(BTreeSet::new());

    pub fn contains(&self, column: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(columns) => columns.contains(column),
        }
    }

    pub fn insert(&mut self, column: &str) {
        if let Self::Only(columns) = self {
            columns.insert(column.into());
        }
    }

    pub fn merge(&mut self, other: &Self) {
        match other {
            Self::All => *self = Self::All,
            Self::Only(columns) => columns.iter().for_each(|column| self.insert(column)),
        }
    }
}

/// The parts of its input that one hook can read.
#[derive(Debug, Default)]
pub(super) struct InputUsage {
    reads_everything: bool,
    entries: BTreeMap<String, ColumnSet>,
}

impl InputUsage {
    /// `None` if the hook never accesses `input.key`.
    pub fn get_columns(&self, key: &str) -> Option<&ColumnSet> {
        if self.reads_everything { Some(&ColumnSet::All) } else { self.entries.get(key) }
    }
}

/// The map keys that any function of the script can write.
#[derive(Debug, Default)]
pub(super) struct WrittenKeys {
    /// Each key of a map literal or an assignment, with the lines on which those begin.
    pub lines: BTreeMap<String, BTreeSet<usize>>,
    string_literals: BTreeSet<String>,
    has_computed_keys: bool,
}

impl WrittenKeys {
    pub fn may_contain(&self, key: &str) -> bool {
        self.has_computed_keys || self.lines.contains_key(key) || self.string_literals.contains(key)
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Alias {
    Input,
    /// `input.key`
    Entry(String),
}

type Aliases = BTreeSet<Alias>;

/// A variable or, without a name, the return value of the function with that index.
type Binding = (usize, Option<String>);

struct Analyzer<'a> {
    functions: Vec<&'a ScriptFuncDef>,
    current_function: usize,
    bindings: BTreeMap<Binding, Aliases>,
    has_new_alias: bool,
    is_in_assignment_target: bool,
    usage: InputUsage,
    written_keys: WrittenKeys,
}

/// `ast` must be unoptimized, and `hook` one of its functions with one parameter.
pub(super) fn analyze_hook(ast: &AST, hook: &ScriptFuncDef) -> (InputUsage, WrittenKeys) {
    let mut analyzer = Analyzer {
        functions: ast.iter_fn_def().map(|function| &**function).collect(),
        current_function: usize::MAX,
        bindings: BTreeMap::new(),
        has_new_alias: false,
        is_in_assignment_target: false,
        usage: InputUsage::default(),
        written_keys: WrittenKeys::default(),
    };
    analyzer.visit_block(ast.statements());
    let hook_index = analyzer.find_function(&hook.name, 1).expect("the hook is in the AST");
    analyzer.bind_aliases((hook_index, Some(hook.params[0].to_string())), [Alias::Input].into());
    while std::mem::take(&mut analyzer.has_new_alias) {
        (0..analyzer.functions.len()).for_each(|index| analyzer.visit_function(index));
    }
    let result = analyzer.get_aliases(&(hook_index, None));
    analyzer.record_all_columns(result);
    (analyzer.usage, analyzer.written_keys)
}

impl Analyzer<'_> {
    fn find_function(&self, name: &str, parameter_count: usize) -> Option<usize> {
        self.functions.iter().position(|function| {
            function.name == name
                && function.params.len() == parameter_count
                && function.this_type.is_none()
        })
    }

    fn get_aliases(&self, binding: &Binding) -> Aliases {
        self.bindings.get(binding).cloned().unwrap_or_default()
    }

    fn bind_aliases(&mut self, binding: Binding, aliases: Aliases) {
        let known = self.bindings.entry(binding).or_default();
        self.has_new_alias |= !aliases.is_subset(known);
        known.extend(aliases);
    }

    /// A closure's result and its assignments to captured variables flow to untracked code.
    fn bind_outside_closure(&mut self, variable: Option<&str>, aliases: Aliases) {
        let function = self.functions.get(self.current_function);
        if function.is_some_and(|function| function.name.starts_with("anon$")) {
            self.record_all_columns(aliases);
        } else {
            self.bind_aliases((self.current_function, variable.map(Into::into)), aliases);
        }
    }

    fn record_all_columns(&mut self, aliases: Aliases) {
        for alias in aliases {
            match alias {
                Alias::Input => self.usage.reads_everything = true,
                Alias::Entry(key) => _ = self.usage.entries.insert(key, ColumnSet::All),
            }
        }
    }

    /// Returns the aliases of `target.key`.
    fn record_key_access(&mut self, target: Aliases, key: &str, position: Position) -> Aliases {
        if self.is_in_assignment_target {
            self.record_written_key(key, position);
        }
        let mut result = Aliases::new();
        for alias in target {
            match alias {
                Alias::Input => {
                    self.usage.entries.entry(key.into()).or_insert(ColumnSet::EMPTY);
                    result.insert(Alias::Entry(key.into()));
                }
                Alias::Entry(row) => {
                    self.usage.entries.entry(row).or_insert(ColumnSet::EMPTY).insert(key);
                }
            }
        }
        result
    }

    fn record_written_key(&mut self, key: &str, position: Position) {
        self.written_keys.lines.entry(key.into()).or_default().extend(position.line());
    }

    fn record_constant(&mut self, value: &Dynamic, position: Position) {
        if let Some(map) = value.read_lock::<Map>() {
            for (key, entry) in map.iter() {
                self.record_written_key(key, position);
                self.record_constant(entry, position);
            }
        } else if let Some(array) = value.read_lock::<Array>() {
            array.iter().for_each(|element| self.record_constant(element, position));
        } else if value.is_string() {
            self.written_keys.string_literals.insert(value.to_string());
        }
    }

    fn visit_function(&mut self, index: usize) {
        self.current_function = index;
        let function = self.functions[index];
        let rhai::ScriptFuncPayload::Statements(body) = &function.body;
        let result = self.visit_block(body.statements());
        self.bind_outside_closure(None, result);
    }

    /// Returns the aliases of the block's value, which is that of its last statement.
    fn visit_block(&mut self, statements: &[Stmt]) -> Aliases {
        let mut value = Aliases::new();
        for statement in statements {
            value = self.visit_statement(statement);
        }
        value
    }

    fn visit_statement(&mut self, statement: &Stmt) -> Aliases {
        let mut value = Aliases::new();
        match statement {
            Stmt::Noop(_) | Stmt::Share(_) | Stmt::Return(None, ..) | Stmt::BreakLoop(None, ..) => {
            }
            Stmt::Expr(expression) => value = self.visit_expression(expression),
            Stmt::FnCall(call, _) => value = self.visit_call(call),
            Stmt::Block(block) => value = self.visit_block(block.statements()),
            Stmt::If(flow, _)
            | Stmt::While(flow, _)
            | Stmt::Do(flow, ..)
            | Stmt::TryCatch(flow, _) => {
                self.consume_expression(&flow.expr);
                value = self.visit_block(flow.body.statements());
                value.extend(self.visit_block(flow.branch.statements()));
            }
            Stmt::For(parts, _) => {
                self.consume_expression(&parts.2.expr);
                value = self.visit_block(parts.2.body.statements());
            }
            Stmt::Switch(parts, _) => {
                self.consume_expression(&parts.0);
                for case in &parts.1.expressions {
                    self.consume_expression(&case.lhs);
                    value.extend(self.visit_expression(&case.rhs));
                }
            }
            Stmt::Var(parts, ..) => {
                let aliases = self.visit_expression(&parts.1);
                self.bind_aliases((self.current_function, Some(parts.0.name.to_string())), aliases);
            }
            Stmt::Assignment(parts) => {
                self.visit_assignment(&parts.1.lhs, &parts.1.rhs, parts.0.is_op_assignment());
            }
            // The flag distinguishes `throw` from `return`.
            Stmt::Return(Some(result), flags, _) if !flags.contains(ASTFlags::BREAK) => {
                let aliases = self.visit_expression(result);
                self.bind_outside_closure(None, aliases);
            }
            Stmt::Return(Some(result), ..) | Stmt::BreakLoop(Some(result), ..) => {
                self.consume_expression(result)
            }
            _ => self.record_unknown_syntax(),
        }
        value
    }

    fn record_unknown_syntax(&mut self) {
        self.usage.reads_everything = true;
        self.written_keys.has_computed_keys = true;
    }

    fn visit_assignment(&mut self, target: &Expr, source: &Expr, is_compound: bool) {
        if let Expr::Variable(variable, ..) = target
            && !is_compound
        {
            let aliases = self.visit_expression(source);
            return self.bind_outside_closure(Some(&variable.1), aliases);
        }
        let outer = std::mem::replace(&mut self.is_in_assignment_target, true);
        self.consume_expression(target);
        self.is_in_assignment_target = outer;
        self.consume_expression(source);
    }

    /// Visits an expression whose value is used in a way that can observe all of its columns.
    fn consume_expression(&mut self, expression: &Expr) {
        let aliases = self.visit_expression(expression);
        self.record_all_columns(aliases);
    }

    fn visit_expression(&mut self, expression: &Expr) -> Aliases {
        let mut value = Aliases::new();
        match expression {
            Expr::BoolConstant(..)
            | Expr::IntegerConstant(..)
            | Expr::CharConstant(..)
            | Expr::Unit(_)
            | Expr::ThisPtr(_) => {}
            Expr::DynamicConstant(value, position) => self.record_constant(value, *position),
            Expr::StringConstant(text, _) => {
                self.written_keys.string_literals.insert(text.to_string());
            }
            Expr::Variable(variable, ..) => {
                value = self.get_aliases(&(self.current_function, Some(variable.1.to_string())));
            }
            Expr::InterpolatedString(parts, _) | Expr::Array(parts, _) => {
                parts.iter().for_each(|part| self.consume_expression(part));
            }
            Expr::And(operands, _) | Expr::Or(operands, _) => {
                operands.iter().for_each(|operand| self.consume_expression(operand));
            }
            Expr::Coalesce(operands, _) => {
                operands.iter().for_each(|operand| value.extend(self.visit_expression(operand)));
            }
            Expr::Map(map, position) => {
                // The parser moves the entries with constant values into a template.
                for (key, value) in &map.1 {
                    self.record_written_key(key, *position);
                    self.record_constant(value, *position);
                }
                map.0.iter().for_each(|(_, entry)| self.consume_expression(entry));
            }
            Expr::Stmt(block) => value = self.visit_block(block.statements()),
            Expr::FnCall(call, _) => value = self.visit_call(call),
            Expr::Dot(operands, ..) | Expr::Index(operands, ..) => {
                let target = self.visit_expression(&operands.lhs);
                value = self.visit_chain(target, expression);
            }
            _ => self.record_unknown_syntax(),
        }
        value
    }

    /// Rhai nests `a.b[c].d` to the right. `BREAK` marks an index that ends the chain, so that its
    /// right operand is an ordinary expression.
    fn visit_chain(&mut self, target: Aliases, chain: &Expr) -> Aliases {
        let (Expr::Dot(operands, flags, _) | Expr::Index(operands, flags, _)) = chain else {
            unreachable!("a chain is a dot or an index expression")
        };
        let is_dot = matches!(chain, Expr::Dot(..));
        match &operands.rhs {
            Expr::Dot(rest, ..) | Expr::Index(rest, ..)
                if is_dot || !flags.contains(ASTFlags::BREAK) =>
            {
                let value = self.visit_accessor(target, &rest.lhs);
                self.visit_chain(value, &operands.rhs)
            }
            accessor => self.visit_accessor(target, accessor),
        }
    }

    fn visit_accessor(&mut self, target: Aliases, accessor: &Expr) -> Aliases {
        match accessor {
            Expr::Property(property, position) => {
                return self.record_key_access(target, &property.2, *position);
            }
            Expr::StringConstant(key, position) => {
                return self.record_key_access(target, key, *position);
            }
            Expr::MethodCall(call, _) => self.consume_arguments(call),
            index => {
                self.written_keys.has_computed_keys |= self.is_in_assignment_target;
                self.consume_expression(index);
            }
        }
        self.record_all_columns(target);
        Aliases::new()
    }

    fn visit_call(&mut self, call: &FnCallExpr) -> Aliases {
        if call.capture_parent_scope {
            self.record_unknown_syntax();
        }
        if let Some(index) = self.find_function(&call.name, call.args.len()) {
            self.bind_arguments(index, &call.args);
            return self.get_aliases(&(index, None));
        }
        match (call.name.as_str(), &call.args[..]) {
            ("==" | "!=", [row, Expr::Unit(_)] | [Expr::Unit(_), row]) => {
                self.visit_expression(row);
            }
            // `"key" in row`
            ("contains", [row, key @ Expr::StringConstant(..)]) => {
                let target = self.visit_expression(row);
                self.visit_accessor(target, key);
            }
            // A closure receives the variables that it captures as its leading parameters.
            ("curry", [Expr::DynamicConstant(closure, _), captured @ ..])
                if let Some(closure) = closure.read_lock::<FnPtr>()
                    && closure.is_anonymous()
                    && let Some(index) = self
                        .functions
                        .iter()
                        .position(|function| function.name == closure.fn_name()) =>
            {
                self.bind_arguments(index, captured);
            }
            _ => self.consume_arguments(call),
        }
        Aliases::new()
    }

    fn bind_arguments(&mut self, function_index: usize, arguments: &[Expr]) {
        let function = self.functions[function_index];
        for (parameter, argument) in function.params.iter().zip(arguments) {
            let aliases = self.visit_expression(argument);
            self.bind_aliases((function_index, Some(parameter.to_string())), aliases);
        }
    }

    fn consume_arguments(&mut self, call: &FnCallExpr) {
        self.written_keys.has_computed_keys |= matches!(call.name.as_str(), "set" | "parse_json");
        call.args.iter().for_each(|argument| self.consume_expression(argument));
    }
}

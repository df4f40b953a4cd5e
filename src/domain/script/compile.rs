//! Compiles and validates a script, and calls its hooks.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use itertools::Itertools;
use rhai::packages::StandardPackage;
use rhai::{
    AST, ASTFlags, Dynamic, Engine, EvalAltResult, Map, Module, OptimizationLevel, ParseError,
    Position, Scope, ScriptFuncDef, ScriptFuncPayload, Stmt,
};
use strum::VariantArray;

use super::engine::{ITEM_LIMITS, MAX_CALL_DEPTH, PUBLICATION_LIMITS, ScriptLimits, create_engine};
use super::usage::{ColumnSet, InputUsage, WrittenKeys, analyze_hook};

pub const MAX_SCRIPT_BYTES: usize = 256 * 1024;
/// A function name within this edit distance of a hook's name is treated as a misspelling.
const MAX_MISSPELLING_DISTANCE: usize = 2;
const MAX_THROWN_CHARACTERS: usize = 300;

/// `Display` writes the name of the hook's function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Hook {
    ComputeTargetMonth,
    ComputeCycle,
    DecideItem,
    DecidePublication,
}

/// A script that is rejected at start, or a call of a hook that failed.
#[derive(Debug, thiserror::Error)]
pub struct ScriptError {
    file_name: String,
    /// There are several lines if the error concerns a returned key that the script writes more
    /// than once.
    lines: Vec<usize>,
    hook: Option<Hook>,
    message: String,
}

impl fmt::Display for ScriptError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file_name)?;
        if !self.lines.is_empty() {
            write!(f, " line {}", self.lines.iter().format(" or "))?;
        }
        if let Some(hook) = self.hook {
            write!(f, ", hook {hook}")?;
        }
        write!(f, ": {}", self.message)
    }
}

struct HookDefinition {
    lines: RangeInclusive<usize>,
    usage: InputUsage,
    parameter: String,
    /// The function's statements as a program. Calling the function instead would lose the position
    /// of an exceeded limit, which Rhai replaces by that of the call.
    body: AST,
}

pub struct Script {
    /// The path as it is written in the profile.
    pub file_name: String,
    pub text: String,
    /// The item columns whose `fill` entry is `script`.
    pub item_fills: Vec<String>,
    /// The session columns whose `fill` entry is `script`.
    pub session_fills: Vec<String>,
    item_engine: Engine,
    publication_engine: Engine,
    hooks: BTreeMap<Hook, HookDefinition>,
    written_keys: WrittenKeys,
}

impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Script").field("file_name", &self.file_name).finish_non_exhaustive()
    }
}

impl Script {
    pub fn compile(file_name: &str, text: String) -> Result<Self, ScriptError> {
        let library = StandardPackage::new();
        let mut script = Self {
            file_name: file_name.into(),
            text,
            item_fills: Vec::new(),
            session_fills: Vec::new(),
            item_engine: create_engine(&library, ITEM_LIMITS),
            publication_engine: create_engine(&library, PUBLICATION_LIMITS),
            hooks: BTreeMap::new(),
            written_keys: WrittenKeys::default(),
        };
        // The optimizer drops source positions, and gains little where results are cached.
        script.item_engine.set_optimization_level(OptimizationLevel::None);
        let ast = script.parse_source(&Scope::new())?;
        script.find_hooks(&ast)?;
        let constants = script.define_constants(&ast)?;
        // Undefined variables can be detected only once the constants are known.
        script.item_engine.set_strict_variables(true);
        script.parse_source(&constants)?;
        Ok(script)
    }

    fn parse_source(&self, constants: &Scope<'_>) -> Result<AST, ScriptError> {
        let text = self.text.trim_start_matches('\u{feff}');
        self.item_engine.compile_with_scope(constants, text).map_err(
            |ParseError(kind, position)| {
                self.create_error(None, position, format!("syntax error: {kind}"))
            },
        )
    }

    fn find_hooks(&mut self, ast: &AST) -> Result<(), ScriptError> {
        for function in ast.iter_fn_def() {
            let Some(hook) = self.match_hook(function)? else { continue };
            let (usage, written_keys) = analyze_hook(ast, function);
            let first_line = function.body.start_position().line().unwrap_or(1);
            let last_line = function.body.end_position().line().unwrap_or(first_line);
            let ScriptFuncPayload::Statements(block) = &function.body;
            let definition = HookDefinition {
                lines: first_line..=last_line,
                usage,
                parameter: function.params[0].to_string(),
                body: AST::new(block.statements().iter().cloned(), ast.shared_lib().clone()),
            };
            self.hooks.insert(hook, definition);
            self.written_keys = written_keys;
        }
        if self.hooks.is_empty() {
            let message = format!(
                "the script defines none of the hooks {}",
                Hook::VARIANTS.iter().join(", ")
            );
            return Err(self.create_error(None, Position::START, message));
        }
        Ok(())
    }

    /// `None` for a helper function. A misspelt hook would never be called, so it is an error.
    fn match_hook(&self, function: &ScriptFuncDef) -> Result<Option<Hook>, ScriptError> {
        let normalize = |name: &str| name.replace('_', "").to_lowercase();
        let name = function.name.as_str();
        let Some(hook) = Hook::VARIANTS.iter().copied().find(|hook| {
            let distance = strsim::osa_distance(&normalize(name), &normalize(&hook.to_string()));
            distance <= MAX_MISSPELLING_DISTANCE
        }) else {
            return Ok(None);
        };
        let message = if name != hook.to_string() {
            format!(
                "function `{name}` may be a misspelling of the hook `{hook}`: correct or rename it"
            )
        } else if function.params.len() != 1 || function.this_type.is_some() {
            format!("a hook takes one parameter: write `fn {hook}(input)`")
        } else {
            return Ok(Some(hook));
        };
        Err(self.create_error(None, function.body.start_position(), message))
    }

    /// Evaluates the top-level constants once, and makes them visible in every function.
    fn define_constants(&mut self, ast: &AST) -> Result<Scope<'static>, ScriptError> {
        for statement in ast.statements() {
            let is_constant =
                matches!(statement, Stmt::Var(_, flags, _) if flags.contains(ASTFlags::CONSTANT));
            if !is_constant && !statement.is_noop() {
                let message = "only `fn` and `const` are allowed at the top level".into();
                return Err(self.create_error(None, statement.position(), message));
            }
        }
        let mut constants = Scope::new();
        let result = self.item_engine.run_ast_with_scope(&mut constants, ast);
        result.map_err(|error| self.convert_error(None, &error))?;
        let mut module = Module::new();
        for (name, _, value) in constants.iter() {
            module.set_var(name, value.into_read_only());
        }
        let module = Arc::new(module);
        self.item_engine.register_global_module(module.clone());
        self.publication_engine.register_global_module(module);
        Ok(constants)
    }

    pub fn has_hook(&self, hook: Hook) -> bool {
        self.hooks.contains_key(&hook)
    }

    /// The columns of `input.key` that `hook` can read. `None` if it never accesses that entry.
    pub fn get_read_columns(&self, hook: Hook, key: &str) -> Option<&ColumnSet> {
        self.hooks.get(&hook)?.usage.get_columns(key)
    }

    /// False if `hook` is not defined, or the script never writes `key`.
    pub fn can_return(&self, hook: Hook, key: &str) -> bool {
        self.has_hook(hook) && self.written_keys.may_contain(key)
    }

    /// An undefined hook returns an empty map.
    pub(super) fn call_hook(&self, hook: Hook, input: Map) -> Result<Map, ScriptError> {
        let Some(definition) = self.hooks.get(&hook) else { return Ok(Map::new()) };
        let engine = if hook == Hook::DecidePublication {
            &self.publication_engine
        } else {
            &self.item_engine
        };
        let mut scope = Scope::new();
        scope.push(definition.parameter.as_str(), input);
        let result: Dynamic = engine
            .eval_ast_with_scope(&mut scope, &definition.body)
            .map_err(|error| self.convert_error(Some(hook), &error))?;
        result.try_cast_result().map_err(|result| {
            let type_name = self.get_type_name(&result);
            let message =
                format!("the hook returned {type_name}, but must return a map such as #{{}}");
            self.create_hook_error(hook, message)
        })
    }

    pub(super) fn get_type_name(&self, value: &Dynamic) -> &str {
        match self.item_engine.map_type_name(value.type_name()) {
            "i64" => "integer",
            name => name,
        }
    }

    /// Without a position, the error names the first line of `hook`.
    fn create_error(&self, hook: Option<Hook>, position: Position, message: String) -> ScriptError {
        let hook_line = || Some(*self.hooks.get(&hook?)?.lines.start());
        let lines = position.line().or_else(hook_line).into_iter().collect();
        ScriptError { file_name: self.file_name.clone(), lines, hook, message }
    }

    /// Creates an error about a call of `hook` as a whole.
    pub fn create_hook_error(&self, hook: Hook, message: String) -> ScriptError {
        self.create_error(Some(hook), Position::NONE, message)
    }

    /// Creates an error about `key` in the result of `hook`, located at the lines that write this
    /// key.
    pub(super) fn create_result_error(
        &self,
        hook: Hook,
        key: &str,
        message: String,
    ) -> ScriptError {
        let mut error = self.create_hook_error(hook, message);
        let is_in_other_hook = |line: &usize| {
            self.hooks
                .iter()
                .any(|(other, definition)| *other != hook && definition.lines.contains(line))
        };
        let lines = self.written_keys.lines.get(key).into_iter().flatten().copied();
        // The AST has only the first line of a map literal.
        let find_key_line = |first_line: usize| {
            let mut following = self.text.lines().skip(first_line - 1);
            first_line + following.position(|line| line.contains(key)).unwrap_or(0)
        };
        let lines = lines.filter(|line| !is_in_other_hook(line));
        let lines = lines.map(find_key_line).dedup().collect_vec();
        if !lines.is_empty() {
            error.lines = lines;
        }
        error
    }

    fn convert_error(&self, hook: Option<Hook>, error: &EvalAltResult) -> ScriptError {
        let mut cause = error;
        let mut position = error.position();
        while let EvalAltResult::ErrorInFunctionCall(_, _, inner, _) = cause {
            cause = inner;
            position = cause.position().or_else(position);
        }
        let ScriptLimits { operations, string_bytes, array_elements, map_entries } =
            if hook == Some(Hook::DecidePublication) { PUBLICATION_LIMITS } else { ITEM_LIMITS };
        let message = match cause {
            EvalAltResult::ErrorRuntime(thrown, _) => {
                thrown.to_string().chars().take(MAX_THROWN_CHARACTERS).collect()
            }
            EvalAltResult::ErrorPropertyNotFound(key, _) => {
                format!("the script reads the key `{key}`, which the map does not have")
            }
            EvalAltResult::ErrorTooManyOperations(_) => {
                format!("the script exceeded the limit of {operations} operations")
            }
            EvalAltResult::ErrorStackOverflow(_) => {
                format!("the script exceeded the limit of {MAX_CALL_DEPTH} nested calls")
            }
            EvalAltResult::ErrorDataTooLarge(..) => format!(
                "a value exceeded the limit of {string_bytes} bytes of text, {array_elements} \
                 array elements or {map_entries} map entries"
            ),
            other => {
                let suffix = format!(" ({})", other.position());
                other.to_string().trim_end_matches(&suffix).into()
            }
        };
        self.create_error(hook, position, message)
    }
}

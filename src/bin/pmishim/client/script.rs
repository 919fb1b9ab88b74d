//! Guesses which commands a shell script runs. It takes every branch, and knows only plain expansions.

use std::ffi::OsString;
use std::iter::Peekable;
use std::path::Path;
use std::str::Chars;

use super::environment::{Environment, Invocation};
use super::input::start_of_text;
use super::wrappers::is_among;

const SHELLS: &str = "sh bash dash ash ksh mksh zsh csh tcsh";
/// Words that may come before a command.
const PREFIXES: &str = "if then else elif while until do ! { exec command time eval";
/// Commands that run none of their arguments.
const INERT: &str = ": [ [[ } . alias awk basename case cat chmod cp cut date dirname done echo esac exit expr \
    false fi for function grep head hostname kill ldd ln ls mkdir mktemp module mv printf pwd read readlink \
    realpath return rm sed seq set shopt sleep sort source tail tee test touch tr trap true type ulimit umask \
    uname wait wc which";
/// Ways to write the script's own folder.
const OWN_FOLDER: [&str; 5] =
    ["$(dirname \"$0\")", "$(dirname $0)", "`dirname $0`", "$(dirname \"${BASH_SOURCE[0]}\")", "${0%/*}"];

const MOST_COMMANDS: usize = 64;
const MOST_WORDS: usize = 256;
/// A variable can double its length on every line.
const MOST_EXPANDED_BYTES: usize = 256 << 10;

pub fn is_shell(name: &str) -> bool {
    is_among(name, SHELLS)
}

/// What a shell with these arguments may run.
pub fn commands(arguments: &[OsString], environment: &Environment) -> Vec<Invocation> {
    let mut has_inline_text = false;
    let mut next = 0;
    while let Some(option) = arguments.get(next).and_then(|word| word.to_str())
        && option.starts_with(['-', '+'])
    {
        next += 1;
        if !option.starts_with("--") {
            has_inline_text |= option.contains('c');
            if option.ends_with(['o', 'O']) {
                next += 1;
            }
        }
    }
    let Some(first) = arguments.get(next) else { return Vec::new() };
    if has_inline_text {
        return scan(&first.to_string_lossy(), &arguments[next + 1..], environment);
    }
    let text = start_of_text(&environment.path(first)).unwrap_or_default();
    scan(&text, &arguments[next..], environment)
}

/// `parameters` begin with `$0`.
fn scan(text: &str, parameters: &[OsString], environment: &Environment) -> Vec<Invocation> {
    let mut shell = Shell {
        parameters: parameters.iter().take(MOST_WORDS).cloned().collect(),
        environment: environment.clone(),
        expanded_bytes: 0,
        commands: Vec::new(),
    };
    let mut text = text.to_owned();
    if let Some(script) = parameters.first()
        && let Ok(script) = std::path::absolute(environment.path(script))
    {
        let mut assignment = OsString::from("OWN_FOLDER=");
        assignment.push(script.parent().unwrap_or(Path::new("/")));
        shell.environment.assign(&assignment);
        for form in OWN_FOLDER {
            text = text.replace(form, "${OWN_FOLDER}");
        }
    }

    let mut characters = text.chars().peekable();
    while characters.peek().is_some() && shell.commands.len() < MOST_COMMANDS {
        let words = shell.read_command(&mut characters);
        shell.run(&words);
    }
    shell.commands
}

type Text<'a> = Peekable<Chars<'a>>;

struct Shell {
    parameters: Vec<OsString>,
    /// Every variable counts as exported.
    environment: Environment,
    expanded_bytes: usize,
    commands: Vec<Invocation>,
}

impl Shell {
    fn run(&mut self, words: &[OsString]) {
        let start = words.iter().position(|word| !is_among(&word.to_string_lossy(), PREFIXES));
        let words = &words[start.unwrap_or(words.len())..];
        let count = words.iter().take_while(|word| is_assignment(word)).count();
        let (assignments, command) = words.split_at(count);

        let Some((name, arguments)) = command.split_first() else {
            assign_all(&mut self.environment, assignments);
            return;
        };
        match (name.to_str().unwrap_or_default(), arguments) {
            ("export" | "local" | "readonly" | "declare", _) => assign_all(&mut self.environment, arguments),
            ("unset", [variable]) => self.environment.unset(variable),
            ("cd", [folder]) if self.environment.path(folder).is_dir() => {
                self.environment.change_folder(folder);
            }
            ("shift", []) if self.parameters.len() > 1 => _ = self.parameters.remove(1),
            (name, _) if is_among(name, INERT) => {}
            _ => {
                let mut environment = self.environment.clone();
                assign_all(&mut environment, assignments);
                let command = if name == "exec" { arguments } else { command };
                self.commands.push(Invocation { command: command.to_vec(), environment });
            }
        }
    }

    /// The expanded words up to the next separator.
    fn read_command(&mut self, text: &mut Text) -> Vec<OsString> {
        let mut words = Words::default();
        let mut is_quoted = false;
        while let Some(character) = text.next() {
            match character {
                '"' => is_quoted = !is_quoted,
                '\\' => match text.next() {
                    Some('\n') | None => {}
                    Some(escaped) => words.push(escaped),
                },
                '$' => self.expand(text, is_quoted, &mut words),
                _ if is_quoted => words.push(character),
                '\'' => words.push_text(&read_until(text, '\'')),
                '#' if words.current.is_empty() => {
                    read_until(text, '\n');
                    break;
                }
                '~' if words.current.is_empty() => words.push_text(&self.value_of("HOME")),
                '\n' | ';' | '&' | '|' | '(' | ')' | '`' => break,
                ' ' | '\t' | '<' | '>' => words.end_word(),
                _ => words.push(character),
            }
        }
        words.end_word();
        words.complete
    }

    /// Reads what follows a `$`.
    fn expand(&mut self, text: &mut Text, is_quoted: bool, words: &mut Words) {
        let mut name = String::new();
        let mut default = String::new();
        if text.next_if_eq(&'{').is_some() {
            name = read_until(text, '}');
            if let Some((variable, fallback)) = name.clone().split_once(":-") {
                name = variable.to_owned();
                default = fallback.to_owned();
            }
        } else if let Some(special) = text.next_if(|next| next.is_ascii_digit() || "@*#?$!".contains(*next)) {
            name.push(special);
        } else {
            while let Some(next) = text.next_if(|next| is_in_name(*next)) {
                name.push(next);
            }
        }

        if name == "@" || name == "*" {
            for index in 1..self.parameters.len() {
                words.push_text(&self.value_of(&index.to_string()));
                words.end_word();
            }
            return;
        }
        let mut value = self.value_of(&name);
        if value.is_empty() {
            value = default;
        }
        if is_quoted || words.current.contains('=') {
            words.push_text(&value);
            return;
        }
        for (index, part) in value.split(' ').take(MOST_WORDS).enumerate() {
            if index > 0 {
                words.end_word();
            }
            words.push_text(part);
        }
    }

    fn value_of(&mut self, name: &str) -> String {
        if self.expanded_bytes > MOST_EXPANDED_BYTES {
            return String::new();
        }
        let value = match name.parse::<usize>() {
            Ok(index) => self.parameters.get(index).cloned(),
            Err(_) if is_name(name) => self.environment.variable(name),
            Err(_) => None,
        };
        let value = value.unwrap_or_default();
        self.expanded_bytes += value.len();
        value.to_string_lossy().into_owned()
    }
}

/// The words of one command.
#[derive(Default)]
struct Words {
    complete: Vec<OsString>,
    current: String,
}

impl Words {
    fn push(&mut self, character: char) {
        self.current.push(character);
    }

    fn push_text(&mut self, text: &str) {
        self.current.push_str(text);
    }

    fn end_word(&mut self) {
        let word = std::mem::take(&mut self.current);
        if !word.is_empty() && self.complete.len() < MOST_WORDS {
            self.complete.push(word.into());
        }
    }
}

/// Also takes `end`, and leaves it out.
fn read_until(text: &mut Text, end: char) -> String {
    text.take_while(|&character| character != end).collect()
}

fn assign_all(environment: &mut Environment, words: &[OsString]) {
    for word in words {
        environment.assign(word);
    }
}

fn is_assignment(word: &OsString) -> bool {
    match word.to_string_lossy().split_once('=') {
        Some((name, _)) => is_name(name),
        None => false,
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_in_name)
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

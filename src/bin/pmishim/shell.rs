//! Text for a shell to read.

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Shell {
    #[value(alias = "bash", alias = "zsh")]
    Sh,
    #[value(alias = "tcsh")]
    Csh,
    Fish,
}

impl Shell {
    /// The line that sets and exports a variable.
    pub fn assignment(self, name: &str, value: &str) -> String {
        match self {
            Self::Sh => format!("export {name}={}\n", quoted(value)),
            // csh expands its history even inside single quotes.
            Self::Csh => format!("setenv {name} {};\n", backslashed(&quoted(value), "!")),
            Self::Fish => format!("set -gx {name} '{}'\n", backslashed(value, "\\'")),
        }
    }
}

/// `word` as a POSIX shell needs it.
pub fn quoted(word: &str) -> String {
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', "'\\''"))
}

fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || "/._-+:,@".contains(character)
}

/// `text` with a backslash before each of the `special` characters.
pub fn backslashed(text: &str, special: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if special.contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

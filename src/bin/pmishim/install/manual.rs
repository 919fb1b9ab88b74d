//! Manual pages, made from the command's definition.

use std::io;

use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

pub struct Page {
    /// As in `pmishim-run.1`.
    pub file_name: String,
    pub text: Vec<u8>,
}

/// One for the command, and one for each subcommand.
pub fn pages() -> io::Result<Vec<Page>> {
    let mut command = crate::Cli::command().disable_help_subcommand(true);
    command.build();
    let mut pages = vec![page(&command)?];
    for subcommand in command.get_subcommands() {
        if !subcommand.is_hide_set() {
            pages.push(page(subcommand)?);
        }
    }
    Ok(pages)
}

fn page(command: &Command) -> io::Result<Page> {
    let man = Man::new(command.clone()).source(concat!("pmishim ", env!("CARGO_PKG_VERSION")));
    let mut text = Vec::new();
    man.render_title(&mut text)?;
    man.render_name_section(&mut text)?;
    man.render_synopsis_section(&mut text)?;
    man.render_description_section(&mut text)?;
    man.render_options_section(&mut text)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut text)?;
    }
    if let Some(closing) = command.get_after_help() {
        closing_sections(&closing.to_string()).to_writer(&mut text)?;
    }
    Ok(Page { file_name: man.get_filename(), text })
}

/// The help ends with examples, whose lines must be kept, and then with prose.
fn closing_sections(closing: &str) -> Roff {
    let mut roff = Roff::new();
    let mut has_notes = false;
    for paragraph in closing.split("\n\n") {
        if paragraph.starts_with("Example") {
            roff.control("SH", ["EXAMPLES"]).control("nf", []);
            for line in paragraph.lines().skip(1) {
                roff.text([roman(line.trim_start())]);
            }
            roff.control("fi", []);
        } else if has_notes {
            roff.control("PP", []).text([roman(paragraph)]);
        } else {
            roff.control("SH", ["NOTES"]).text([roman(paragraph)]);
            has_notes = true;
        }
    }
    roff
}

//! A password never comes from the arguments, where other users and the shell's history see it.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, ensure};

const MAX_BYTES: usize = 4096;

/// Asks twice on a terminal. Otherwise standard input is the password, in one line.
pub(super) fn read() -> anyhow::Result<String> {
    let password = if io::stdin().is_terminal() { ask()? } else { from_line(io::stdin())? };
    ensure!(!password.is_empty(), "the password is empty; type it, or pipe it in");
    Ok(password)
}

fn ask() -> anyhow::Result<String> {
    let password = rpassword::prompt_password("Password: ")?;
    ensure!(password == rpassword::prompt_password("Again: ")?, "the two passwords differ");
    Ok(password)
}

fn from_line(input: impl Read) -> anyhow::Result<String> {
    let mut text = String::new();
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let decoded = decoder.utf8_passthru(true).strip_bom(true).build(input);
    let read = decoded.take(MAX_BYTES as u64 + 1).read_to_string(&mut text);
    read.context("cannot read the password")?;
    ensure!(text.len() <= MAX_BYTES, "a password has at most {MAX_BYTES} bytes");
    let line = text.trim_matches(['\r', '\n']);
    ensure!(!line.contains(['\r', '\n']), "the password has more than one line");
    Ok(line.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        for text in ["größe ", "größe \n", "\u{feff}größe \r\n\r\n"] {
            assert_eq!(from_line(text.as_bytes()).unwrap(), "größe ");
        }
        assert_eq!(from_line(&b"\xff\xfea\0\r\0\n\0"[..]).unwrap(), "a");
        for bad in [&b"a\nb"[..], b"caf\xe9", &[b'a'; MAX_BYTES + 1]] {
            assert!(from_line(bad).is_err());
        }
    }
}

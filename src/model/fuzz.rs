//! Seeded damage to sound input, for the tests of all that we parse. `FUZZ_SCALE` multiplies the
//! number of cases, and `FUZZ_SEED` chooses others.

use std::{sync::mpsc, thread, time::Duration};

/// A case that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(90);

/// Words that parsers and the code behind them tend to trip over.
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "", "0", "-1", "1e999", "nan", "0.1", "4294967296", "9223372036854775807", "-9223372036854775808",
    "18446744073709551616", "7fffffffffffffff", "ffffffffffffffff", "null", "true", "[]", "{}", "[[", "{{", "}}",
    "\"", "'", "\"\"", "\\", "\\u0000", "\\ud800", "\0", "\r\n", "\u{feff}", "é", "😀", "#", "+", "/", "..", "%", "$",
    "0s", "1ns", "3650d", "99999999999h", "1979-05-27T07:32:00Z",
];

pub struct Fuzz {
    state: u64,
    /// Tells the watchdog of each new case.
    cases: mpsc::Sender<Vec<u8>>,
    last: Vec<u8>,
}

fn variable(name: &str) -> u64 {
    std::env::var(name).map_or(1, |text| text.parse().expect(name))
}

/// One item for each case, of which a quick run has `quick`.
pub fn cases(quick: u64) -> impl Iterator<Item = u64> {
    0..quick * variable("FUZZ_SCALE")
}

impl Fuzz {
    pub fn seeded() -> Self {
        let (cases, begun) = mpsc::channel::<Vec<u8>>();
        let test = thread::current().name().unwrap_or_default().to_owned();
        thread::spawn(move || {
            let mut input = Vec::new();
            loop {
                match begun.recv_timeout(PATIENCE) {
                    Ok(next) => input = next,
                    Err(mpsc::RecvTimeoutError::Disconnected) => return,
                    Err(mpsc::RecvTimeoutError::Timeout) => break,
                }
            }
            // Past the test's capture of output, which is lost with the process.
            let _ = std::io::Write::write_all(
                &mut std::io::stderr(),
                format!("{test} hangs on {}\n", shown(&input)).as_bytes(),
            );
            std::process::exit(1);
        });
        Self { state: variable("FUZZ_SEED"), cases, last: Vec::new() }
    }

    /// SplitMix64.
    pub fn below(&mut self, bound: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound.max(1) as u64) as usize
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }

    /// Names the case that begins, in case it panics or hangs.
    pub fn begin(&mut self, input: &[u8]) {
        self.last = input.to_vec();
        self.cases.send(input.to_vec()).unwrap();
    }

    pub fn text(&mut self, sound: &str) -> String {
        String::from_utf8_lossy(&self.bytes(sound.as_bytes())).into_owned()
    }

    pub fn bytes(&mut self, sound: &[u8]) -> Vec<u8> {
        let mut input = sound.to_vec();
        for _ in 0..*self.pick(&[1, 1, 1, 2, 4]) {
            self.damage(&mut input);
        }
        self.begin(&input);
        input
    }

    fn damage(&mut self, input: &mut Vec<u8>) {
        let start = self.below(input.len() + 1);
        let end = input.len().min(start + 1 + self.below(8));
        let is_in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
        let word = start - input[..start].iter().rev().take_while(is_in_word).count()
            ..start + input[start..].iter().take_while(is_in_word).count();
        let (place, new) = match self.below(10) {
            0 => (start..end, Vec::new()),
            1 => (start..input.len(), Vec::new()),
            2 => (start..input.len().min(start + 1), vec![self.below(256) as u8]),
            3 => (start..start, self.pick(WORDS).as_bytes().into()),
            4 => (start..start, input[start..end].repeat(*self.pick(&[1, 30, 300, 5000]))),
            5 => {
                let from = self.below(input.len());
                (word, input[from..].iter().take_while(is_in_word).copied().collect())
            }
            _ => (word, self.pick(WORDS).as_bytes().into()),
        };
        input.splice(place, new);
    }
}

impl Drop for Fuzz {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("The input was {}", shown(&self.last));
        }
    }
}

fn shown(input: &[u8]) -> String {
    format!("{} bytes: {:.4000}", input.len(), input.escape_ascii().to_string())
}

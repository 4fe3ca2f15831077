//! Draws the screen in a terminal, and reads its keys.

use std::io::{self, Stdout};
use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use kerntap_report::live::{Emphasis, Screen};
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::crossterm::{cursor, execute, terminal};
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Text};

use crate::host::signals::interrupt;
use crate::output::console;

/// How soon a signal is noticed.
const POLL: Duration = Duration::from_millis(100);
/// In a lower terminal, the figures need the line of the keys.
const MIN_HEIGHT_FOR_KEYS: u16 = 8;

#[derive(PartialEq)]
pub enum Outcome {
    Refresh,
    Quit,
}

/// Dropping it restores the terminal, and so does a panic, before its message is printed.
pub struct Terminal {
    /// Its own `drop` prints an error, and so panics, if the terminal has gone away.
    inner: ManuallyDrop<ratatui::Terminal<CrosstermBackend<Stdout>>>,
    chosen: usize,
}

fn restore() {
    let _ = terminal::disable_raw_mode();
    let _ = execute!(io::stdout(), terminal::LeaveAlternateScreen, cursor::Show);
    console::release_messages();
}

fn unusable(error: io::Error) -> anyhow::Error {
    anyhow!("cannot use the terminal: {error}\ntry: kerntap top --once, which prints plain text")
}

impl Terminal {
    pub fn open() -> Result<Self> {
        let inner = ratatui::Terminal::new(CrosstermBackend::new(io::stdout())).map_err(unusable)?;
        let opened = Self { inner: ManuallyDrop::new(inner), chosen: 0 };
        let print_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            print_panic(panic);
        }));
        console::hold_messages();
        terminal::enable_raw_mode().map_err(unusable)?;
        execute!(io::stdout(), terminal::EnterAlternateScreen, terminal::Clear(terminal::ClearType::All))
            .map_err(unusable)?;
        Ok(opened)
    }

    /// Draws the screen, and again after each key and each change of size.
    pub fn show_until(&mut self, screen: &Screen, deadline: Instant) -> Result<Outcome> {
        match self.react(screen, deadline) {
            // The terminal was closed.
            Err(_) if !stays_open(Duration::ZERO) => Ok(Outcome::Quit),
            outcome => outcome.map_err(unusable),
        }
    }

    fn react(&mut self, screen: &Screen, deadline: Instant) -> io::Result<Outcome> {
        let last = screen.processes().saturating_sub(1);
        self.chosen = self.chosen.min(last);
        self.draw(screen)?;
        let mut wait = Duration::ZERO;
        while !interrupt::has_come() && stays_open(wait) {
            if !event::poll(Duration::ZERO)? {
                wait = POLL.min(deadline.saturating_duration_since(Instant::now()));
                if wait.is_zero() {
                    return Ok(Outcome::Refresh);
                }
                continue;
            }
            wait = Duration::ZERO;
            if let Event::Key(KeyEvent { code, modifiers, .. }) = event::read()? {
                self.chosen = match code {
                    KeyCode::Char('q' | 'Q') => break,
                    KeyCode::Char('c') if modifiers.contains(KeyModifiers::CONTROL) => break,
                    KeyCode::Down | KeyCode::Right | KeyCode::Char('j') => (self.chosen + 1).min(last),
                    KeyCode::Up | KeyCode::Left | KeyCode::Char('k') => self.chosen.saturating_sub(1),
                    KeyCode::Tab => (self.chosen + 1) % (last + 1),
                    KeyCode::Home => 0,
                    KeyCode::End => last,
                    _ => continue,
                };
            }
            self.draw(screen)?;
        }
        Ok(Outcome::Quit)
    }

    fn draw(&mut self, screen: &Screen) -> io::Result<()> {
        let chosen = self.chosen;
        let drawn = self.inner.draw(|frame| {
            let area = frame.area();
            let height = area.height - u16::from(area.height >= MIN_HEIGHT_FOR_KEYS);
            let lines = screen.fitted(chosen, area.width.into(), height.into());
            let text: Text = lines.into_iter().map(|(emphasis, text)| Line::styled(text, style(emphasis))).collect();
            frame.render_widget(text, Rect { height, ..area });
            if height < area.height {
                let keys = match screen.processes() {
                    0 | 1 => "q quits".to_owned(),
                    count => format!("q quits · ↑ and ↓ choose the rank ({} of {count})", chosen + 1),
                };
                let keys = Line::styled(keys, Style::new().add_modifier(Modifier::DIM));
                frame.render_widget(keys, Rect { y: area.y + height, height: 1, ..area });
            }
        });
        drawn.map(drop)
    }
}

/// Waits up to this long for a key. crossterm must not do the waiting, as it spins for ever on a closed terminal.
fn stays_open(wait: Duration) -> bool {
    let mut input = libc::pollfd { fd: libc::STDIN_FILENO, events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer is to one valid entry.
    unsafe { libc::poll(&mut input, 1, wait.as_micros().div_ceil(1000) as i32) };
    input.revents & (libc::POLLHUP | libc::POLLERR | libc::POLLNVAL) == 0
}

fn style(emphasis: Emphasis) -> Style {
    match emphasis {
        Emphasis::Plain => Style::new(),
        Emphasis::Heading => Style::new().add_modifier(Modifier::BOLD),
        Emphasis::Chosen => Style::new().add_modifier(Modifier::REVERSED),
        Emphasis::Alarm => Style::new().fg(Color::Red).add_modifier(Modifier::BOLD),
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

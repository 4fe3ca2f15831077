//! Finds where the lines that a graph was traced from are now, and in which class.
//!
//! Inductor's cache is keyed by the graph and not by the source, so its frames may be those of an earlier version of
//! a file, or of a copy of it. Each frame has the text of its line, which is looked up in the file's outline.

use std::collections::BTreeMap;

use foldhash::HashMap;
use kerntap_trace::SourceOutline;

/// A line whose text occurs more often than this in its file is not searched for.
const MAX_CANDIDATES: usize = 256;
/// A file with another name counts as a copy only if it has at least this many of the graph's lines.
const MIN_LINES_OF_COPY: usize = 3;

/// A frame as it was when the graph was traced.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TracedFrame {
    file: String,
    line: u32,
    function: String,
    /// The text of the line. It is empty if Python could not find the source.
    pub code: String,
}

impl TracedFrame {
    /// Reads `# File: model.py:7 in forward, code: y = self.fc(x)`.
    pub fn of_comment(comment: &str) -> Option<Self> {
        let (place, code) = comment.split_once(" File: ")?.1.split_once(", code:")?;
        let (place, function) = place.rsplit_once(" in ")?;
        let (file, line) = place.rsplit_once(':')?;
        Self::new(file, line, function, code)
    }

    /// Reads a traceback, and returns its innermost frame first.
    pub fn of_traceback(text: &str) -> Vec<Self> {
        let frame = |(line, code): (&str, &str)| {
            let (file, rest) = line.trim_start().strip_prefix("File \"")?.rsplit_once("\", line ")?;
            let (line, function) = rest.split_once(", in ")?;
            Self::new(file, line, function, code)
        };
        let mut frames = Vec::from_iter(text.lines().zip(text.lines().skip(1).chain([""])).filter_map(frame));
        frames.reverse();
        frames
    }

    fn new(file: &str, line: &str, function: &str, code: &str) -> Option<Self> {
        // After a graph break, Dynamo goes on in a function that it names `torch_dynamo_resume_in_forward_at_12`.
        let resumed = function.strip_prefix("torch_dynamo_resume_in_").and_then(|rest| rest.rsplit_once("_at_"));
        let function = resumed.map_or(function, |(function, _)| function).to_owned();
        let code = Some(code.trim()).filter(|code| !code.starts_with("File \"")).unwrap_or_default().to_owned();
        Some(Self { file: file.to_owned(), line: line.parse().ok()?, function, code })
    }
}

/// A frame in the source as it was while the program ran.
#[derive(Clone, PartialEq, Eq)]
pub struct Place {
    pub file: String,
    pub line: u32,
    pub function: String,
    /// The class whose method it is in.
    pub class: Option<String>,
}

struct Definition {
    line: u32,
    indentation: u8,
    is_class: bool,
    name: String,
    /// The index of the definition that it is inside.
    outer: Option<usize>,
}

struct File {
    lines: Vec<(Option<u8>, u32)>,
    by_hash: HashMap<u32, Vec<u32>>,
    definitions: Vec<Definition>,
}

impl File {
    fn line(&self, number: u32) -> Option<(Option<u8>, u32)> {
        self.lines.get((number as usize).checked_sub(1)?).copied()
    }

    /// The indices of the definitions that a line is inside, innermost first.
    fn around(&self, line: u32) -> impl Iterator<Item = usize> {
        let indentation = self.line(line).and_then(|(indentation, _)| indentation).unwrap_or(0);
        let last = self.definitions.partition_point(|definition| definition.line <= line).checked_sub(1);
        std::iter::successors(last, |index| self.definitions[*index].outer).skip_while(move |index| {
            let definition = &self.definitions[*index];
            definition.line != line && definition.indentation >= indentation
        })
    }

    /// The lines that have the frame's text, in a function of its name.
    fn candidates(&self, frame: &TracedFrame) -> Vec<u32> {
        let hash = SourceOutline::hash(&frame.code);
        if frame.code.is_empty() || self.line(frame.line).is_some_and(|(_, there)| there == hash) {
            return vec![frame.line];
        }
        let is_in_function = |line: &u32| {
            let name = self.around(*line).next().map(|index| &self.definitions[index].name);
            frame.function.starts_with('<') || name == Some(&frame.function)
        };
        let lines = self.by_hash.get(&hash).filter(|lines| lines.len() <= MAX_CANDIDATES);
        lines.into_iter().flatten().copied().filter(is_in_function).collect()
    }

    fn class_at(&self, line: u32) -> Option<String> {
        let mut around = self.around(line).map(|index| &self.definitions[index]);
        Some(around.find(|definition| definition.is_class)?.name.clone())
    }
}

#[derive(Default)]
pub struct Sources {
    files: HashMap<String, File>,
    /// For a file that a cached graph names, the copy of it that the program runs.
    copies: HashMap<String, String>,
}

impl Sources {
    pub fn add(&mut self, SourceOutline { path, lines, definitions }: SourceOutline) {
        let mut file = File { lines, by_hash: HashMap::default(), definitions: Vec::new() };
        for ((_, hash), number) in file.lines.iter().zip(1..) {
            file.by_hash.entry(*hash).or_default().push(number);
        }
        for (line, words) in definitions {
            let (Some((Some(indentation), _)), Some((keyword, name))) = (file.line(line), words.split_once(' ')) else {
                continue;
            };
            let mut earlier =
                std::iter::successors(file.definitions.len().checked_sub(1), |it| file.definitions[*it].outer);
            let outer = earlier.find(|index| file.definitions[*index].indentation < indentation);
            let (is_class, name) = (keyword == "class", name.to_owned());
            file.definitions.push(Definition { line, indentation, is_class, name, outer });
        }
        self.files.insert(path, file);
    }

    /// Returns a place for each frame, or `None` if its line is gone. `caller_file` has called the graph.
    pub fn locate(&mut self, frames: &[&TracedFrame], caller_file: &str) -> Vec<Option<Place>> {
        let mut by_file: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for (index, frame) in frames.iter().enumerate() {
            by_file.entry(&frame.file).or_default().push(index);
        }
        let mut places = vec![None; frames.len()];
        for (&named, indices) in &by_file {
            let own = Vec::from_iter(indices.iter().map(|index| frames[*index]));
            if !by_file.contains_key(caller_file) && self.is_copy(named, caller_file, &own) {
                self.copies.insert(named.to_owned(), caller_file.to_owned());
            } else if named == caller_file {
                self.copies.remove(named);
            }
            let path = self.copies.get(named).map_or(named, String::as_str);
            let file = self.files.get(path);
            let lines =
                file.map_or_else(|| own.iter().map(|frame| Some(frame.line)).collect(), |it| lines_now(it, &own));
            for ((index, frame), line) in indices.iter().zip(own).zip(lines) {
                places[*index] = line.map(|line| Place {
                    file: path.to_owned(),
                    line,
                    function: frame.function.clone(),
                    class: file.and_then(|file| file.class_at(line)),
                });
            }
        }
        places
    }

    fn is_copy(&self, named: &str, other: &str, frames: &[&TracedFrame]) -> bool {
        let has_all = |file: &File| frames.iter().all(|it| !it.code.is_empty() && !file.candidates(it).is_empty());
        (frames.len() >= MIN_LINES_OF_COPY || named.rsplit('/').next() == other.rsplit('/').next())
            && self.files.get(other).is_some_and(has_all)
    }
}

/// A line whose text occurs several times has moved as far as the nearest one before or after it that occurs once.
fn lines_now(file: &File, frames: &[&TracedFrame]) -> Vec<Option<u32>> {
    let candidates = Vec::from_iter(frames.iter().map(|frame| file.candidates(frame)));
    let certain = frames.iter().zip(&candidates).filter(|(_, lines)| lines.len() == 1);
    let shifts = BTreeMap::from_iter(certain.map(|(frame, lines)| (frame.line, lines[0].wrapping_sub(frame.line))));
    let choose = |(frame, lines): (&&TracedFrame, &Vec<u32>)| {
        if let [only] = lines[..] {
            return Some(only);
        }
        let neighbours = [shifts.range(..frame.line).next_back(), shifts.range(frame.line..).next()];
        neighbours.into_iter().flatten().map(|(_, shift)| frame.line.wrapping_add(*shift)).find(|it| lines.contains(it))
    };
    frames.iter().zip(&candidates).map(choose).collect()
}

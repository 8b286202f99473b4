//! A file of keyframes: a table of times and views, as a spreadsheet saves it.

use std::io::Read;
use std::path::{Path, PathBuf};

use crate::error::{Result, error};

const MAX_FILE_BYTES: u64 = 16 << 20;
const COLUMNS: [&str; 4] = ["time", "yaw", "pitch", "fov"];
const DEFAULT_FOV: f64 = 70.0;

/// Where a virtual camera looks, and how wide it sees, in degrees.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Aim {
    pub yaw: f64,
    pub pitch: f64,
    pub fov: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Keyframe {
    pub time: f64,
    pub aim: Aim,
    /// In the file, for messages.
    pub line: usize,
}

#[derive(Clone)]
pub struct Keyframes {
    pub path: PathBuf,
    /// At least one, with rising times.
    pub frames: Vec<Keyframe>,
}

impl Keyframes {
    pub fn load(path: &Path) -> Result<Self> {
        let name = path.display();
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| error!(NotFound, "cannot read {name}: {cause}"))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            let limit = MAX_FILE_BYTES >> 20;
            return Err(error!(
                Settings,
                "{name} is over the limit of {limit} MiB for keyframes"
            ));
        }
        let frames = parse(&encoding_rs::UTF_8.decode(&bytes).0);
        Ok(Self {
            path: path.into(),
            frames: frames.map_err(|error| error.context(name))?,
        })
    }

    /// The view at `time`. It eases out of the first keyframe and into the last, and never overshoots one.
    pub fn at(&self, time: f64) -> Aim {
        let frames = &self.frames;
        let next = frames.partition_point(|frame| frame.time <= time);
        if next == 0 || next == frames.len() {
            return frames[next.saturating_sub(1)].aim;
        }
        let (from, to) = (&frames[next - 1], &frames[next]);
        let length = to.time - from.time;
        let share = (time - from.time) / length;
        let curve = |value: fn(&Aim) -> f64| {
            let slope =
                |a: &Keyframe, b: &Keyframe| (value(&b.aim) - value(&a.aim)) / (b.time - a.time);
            // The harmonic mean of the slopes on both sides keeps a cubic Hermite spline monotonic.
            let tangent = |at: usize| match frames.get(at.wrapping_sub(1)).zip(frames.get(at + 1)) {
                Some((before, after)) => {
                    let (left, right) = (slope(before, &frames[at]), slope(&frames[at], after));
                    if left * right > 0.0 {
                        2.0 * left * right / (left + right)
                    } else {
                        0.0
                    }
                }
                None => 0.0,
            };
            let (start, rest) = (value(&from.aim), 1.0 - share);
            let eased = start + (value(&to.aim) - start) * share * share * (3.0 - 2.0 * share);
            eased + length * share * rest * (tangent(next - 1) * rest - tangent(next) * share)
        };
        Aim {
            yaw: curve(|aim| aim.yaw),
            pitch: curve(|aim| aim.pitch),
            fov: curve(|aim| aim.fov),
        }
    }
}

fn parse(text: &str) -> Result<Vec<Keyframe>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let is_content = |line: &str| {
        let content = line.trim_start_matches(|it: char| it.is_whitespace() || ",;\"".contains(it));
        !(content.is_empty() || content.starts_with('#') || content.starts_with("sep="))
    };
    let mut lines = (1..).zip(text.lines()).filter(|(_, line)| is_content(line));
    let heading = lines.next().map_or("", |(_, line)| line);
    let delimiter = [b';', b',', b'\t']
        .into_iter()
        .find(|it| heading.as_bytes().contains(it));
    let columns = columns(&cells(heading, delimiter))?;
    let mut frames: Vec<Keyframe> = Vec::new();
    for (line, row) in lines {
        let frame = keyframe(&cells(row, delimiter), &columns, frames.last(), line);
        frames.push(frame.map_err(|error| error.context(format_args!("line {line}")))?);
    }
    match frames.is_empty() {
        true => Err(error!(
            Settings,
            "it has no keyframes; add a line such as 0,30,-5,60"
        )),
        false => Ok(frames),
    }
}

/// Without a delimiter, the cells are parted by spaces. Empty cells at the end are left out.
fn cells(line: &str, delimiter: Option<u8>) -> Vec<String> {
    let Some(delimiter) = delimiter else {
        return line.split_whitespace().map(String::from).collect();
    };
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader
        .delimiter(delimiter)
        .has_headers(false)
        .buffer_capacity(line.len());
    let record = reader
        .from_reader(line.as_bytes())
        .into_records()
        .flatten()
        .next();
    let mut cells = Vec::from_iter(record.iter().flatten().map(|cell| cell.trim().to_owned()));
    while cells.pop_if(|cell| cell.is_empty()).is_some() {}
    cells
}

/// For each cell of the heading, its place in `COLUMNS`.
fn columns(heading: &[String]) -> Result<Vec<usize>> {
    let place = |cell: &String| COLUMNS.iter().position(|it| cell.eq_ignore_ascii_case(it));
    let places: Option<Vec<_>> = heading.iter().map(place).collect();
    let is_unique = |all: &[usize]| (0..all.len()).all(|at| !all[..at].contains(&all[at]));
    places.filter(|places| places.contains(&0) && is_unique(places)).ok_or_else(|| {
        error!(
            Settings,
            "the first line must name the columns: time, and any of yaw, pitch and fov, each once"
        )
    })
}

/// A view's cell that is empty or absent keeps the value of the keyframe before.
fn keyframe(
    cells: &[String],
    columns: &[usize],
    before: Option<&Keyframe>,
    line: usize,
) -> Result<Keyframe> {
    if cells.len() > columns.len() {
        let (found, wanted) = (cells.len(), columns.len());
        return Err(error!(
            Settings,
            "it has {found} cells, and the first line has {wanted}"
        ));
    }
    let kept = before.map_or([0.0, 0.0, DEFAULT_FOV], |it| {
        [it.aim.yaw, it.aim.pitch, it.aim.fov]
    });
    let mut values = [f64::NAN, kept[0], kept[1], kept[2]];
    for (cell, &column) in cells
        .iter()
        .zip(columns)
        .filter(|(cell, _)| !cell.is_empty())
    {
        let value = if column == 0 {
            seconds(cell)
        } else {
            number(cell)
        };
        let name = COLUMNS[column];
        values[column] =
            value.ok_or_else(|| error!(Settings, "{name} must be a number, not \"{cell:.20}\""))?;
    }
    let [time, yaw, pitch, fov] = values;
    if time.is_nan() || time < 0.0 || before.is_some_and(|before| time <= before.time) {
        return Err(error!(
            Settings,
            "it needs a time that is 0 or more, and later than the one before"
        ));
    }
    if pitch.abs() > 90.0 || !(1.0..=170.0).contains(&fov) {
        return Err(error!(
            Settings,
            "pitch must be from -90 to 90 degrees, and fov from 1 to 170"
        ));
    }
    let aim = Aim { yaw, pitch, fov };
    Ok(Keyframe { time, aim, line })
}

/// Takes a decimal comma, a typographic minus and a degree sign.
fn number(cell: &str) -> Option<f64> {
    let plain = cell
        .trim_end_matches('°')
        .replace(',', ".")
        .replace('−', "-");
    plain.parse().ok().filter(|it: &f64| it.abs() < 1e9)
}

/// Seconds, `M:SS` or `H:MM:SS`.
fn seconds(cell: &str) -> Option<f64> {
    let mut parts = cell.split(':').map(number);
    (cell.matches(':').count() < 3)
        .then(|| parts.try_fold(0.0, |sum, part| Some(sum * 60.0 + part?)))?
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &str) -> Vec<[f64; 4]> {
        let frames = parse(text).unwrap().into_iter();
        frames
            .map(|it| [it.time, it.aim.yaw, it.aim.pitch, it.aim.fov])
            .collect()
    }

    #[test]
    fn tables_read_alike_however_they_were_saved() {
        for text in [
            "time,yaw,pitch,fov\n0,-10.5,2,70\n61.5,20,2,40\n",
            "sep=;\r\nTime;Yaw;Pitch;FOV;\r\n0;-10,5;2;70;\r\n;;;;\r\n1:01,5;20;;40;\r\n",
            "# a pan\rfov\ttime\tyaw\tpitch\r\t0\t−10.5°\t2\r40\t0:01:01.5\t20\r",
            "time  yaw pitch fov\n0    -10.5  2   70\n\n61.5  20  2 40",
            "\"time\",\"yaw\",\"pitch\",\"fov\"\n0,\"-10,5\",2,70\n\"61,5\", 20, 2, 40\n",
        ] {
            assert_eq!(
                values(text),
                [[0.0, -10.5, 2.0, 70.0], [61.5, 20.0, 2.0, 40.0]],
                "{text}"
            );
        }
    }

    #[test]
    fn a_mistake_names_its_line() {
        for (text, message) in [
            ("0,10,0,70\n", "must name the columns"),
            ("time,yaw,zoom\n", "must name the columns"),
            ("time,yaw\n", "no keyframes"),
            ("time,yaw\n\n0,left\n", "line 3: yaw must be a number"),
            ("time,yaw\n0,NaN\n", "line 2: yaw must be a number"),
            ("time,yaw\n0,1,5\n", "line 2: it has 3 cells"),
            ("time,yaw\n2,0\n1,0\n", "line 3: it needs a time"),
            ("time,yaw\n,4\n", "line 2: it needs a time"),
            ("time,fov\n0,180\n", "line 2: pitch must be"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }

    #[test]
    fn the_path_meets_each_keyframe_and_never_overshoots() {
        let frames = parse("time,yaw\n1,0\n2,50\n10,52\n11,52\n12,-30").unwrap();
        let path = PathBuf::new();
        let keyframes = Keyframes { path, frames };
        assert_eq!(
            [0.0, 2.0, 99.0].map(|time| keyframes.at(time).yaw),
            [0.0, 50.0, -30.0]
        );
        let yaws = Vec::from_iter((0..=1100).map(|step| keyframes.at(f64::from(step) / 100.0).yaw));
        assert!(
            yaws.windows(2)
                .all(|it| (0.0..0.8).contains(&(it[1] - it[0])))
        );
        assert_eq!(yaws[1050], 52.0);
    }
}

//! Codes groups of pictures whose types are already decided, with a simple rate control.

use crate::config::{CONSTANT_QP, Config, VARIABLE_BITRATE};
use crate::control;
use crate::x264::{Encoder, PictureType, Setup};

/// x264's names for the code points of H.264 tables E-3, E-4 and E-5.
const PRIMARIES: &str = "undef bt709 undef undef bt470m bt470bg smpte170m smpte240m film bt2020";
const TRANSFERS: &str = "undef bt709 undef undef bt470m bt470bg smpte170m smpte240m linear log100 log316 \
    iec61966-2-4 bt1361e iec61966-2-1 bt2020-10 bt2020-12 smpte2084 smpte428 arib-std-b67";
const MATRICES: &str = "GBR bt709 undef undef fcc bt470bg smpte170m smpte240m YCgCo bt2020nc";
/// No decision of x264's may depend on pictures that it has not coded yet.
const CAUSAL: &str = "log=-1 threads=1 sync-lookahead=0 rc-lookahead=0 mbtree=0 scenecut=0 keyint=infinite \
    b-adapt=0 b-pyramid=none weightp=0 aq-mode=0 force-cfr=1 repeat-headers=0";
/// The parameter sets come from a second x264 that knows the rates, and must fit the first one's slices.
const SAME_HEADERS: &str = "stitchable=1 mvrange=64";
const DELIMITER: [u8; 6] = [0, 0, 0, 1, 9, 0xf0];

pub struct Input {
    pub pixels: Vec<u8>,
    pub kind: PictureType,
    pub timestamp: u64,
}

pub struct CodedPicture {
    pub data: Vec<u8>,
    pub kind: PictureType,
    pub timestamp: u64,
    pub qp: u32,
}

pub struct Coder {
    setup: Setup,
    encoder: Encoder,
    pub parameter_sets: Vec<u8>,
    /// With B-frames, the pictures since the last IDR and their quantisers.
    history: Vec<(Input, u32)>,
    count: usize,
    /// The bits that a recent picture would take at quantiser 0.
    complexity: f64,
    /// The bits spent beyond the budget.
    debt: f64,
}

fn setup(config: &Config) -> Setup {
    let (width, height) = config.size();
    let name = |names: &'static str, field| {
        names
            .split_whitespace()
            .nth(config[field] as usize)
            .unwrap_or("undef")
    };
    let sample_aspect = (config["darWidth"] * height, config["darHeight"] * width);
    let mut options: Vec<_> = CAUSAL
        .split_whitespace()
        .chain(SAME_HEADERS.split_whitespace())
        .filter_map(|pair| pair.split_once('='))
        .map(|(k, v)| (k, v.to_string()))
        .collect();
    options.extend([
        ("bframes", config.bframes().to_string()),
        (
            "cabac",
            u8::from(config["entropyCodingMode"] != 2).to_string(),
        ),
        (
            "slices",
            if config["sliceMode"] == 3 {
                config["sliceModeData"]
            } else {
                0
            }
            .to_string(),
        ),
        (
            "interlaced",
            u8::from(config["frameFieldMode"] != 1).to_string(),
        ),
        ("sar", format!("{}:{}", sample_aspect.0, sample_aspect.1)),
        ("fps", format!("{}", frame_rate(config))),
    ]);
    if config["videoSignalTypePresentFlag"] == 1 {
        options.push((
            "fullrange",
            if config["videoFullRangeFlag"] == 1 {
                "on"
            } else {
                "off"
            }
            .into(),
        ));
    }
    if config["videoSignalTypePresentFlag"] & config["colourDescriptionPresentFlag"] == 1 {
        options.push(("colorprim", name(PRIMARIES, "colourPrimaries").into()));
        options.push((
            "transfer",
            name(TRANSFERS, "transferCharacteristics").into(),
        ));
        options.push(("colormatrix", name(MATRICES, "colourMatrix").into()));
    }
    options.extend(config.lossless().then(|| ("qp", "0".into())));
    let profile = match config.profile {
        _ if config.lossless() => "high444",
        exact @ ("baseline" | "main" | "high444") => exact,
        _ => "high",
    };
    Setup {
        width: width as usize,
        height: height as usize,
        full_chroma: config.full_chroma(),
        profile,
        options,
    }
}

/// As in the driver, the automatic level is the lowest that holds the rates too.
pub fn parameter_sets(config: &Config) -> Vec<u8> {
    let mut setup = setup(config);
    let (average, mode) = (config["averageBitRate"], config["rateControlMode"]);
    if mode != CONSTANT_QP && average > 0 {
        let peak = if mode == VARIABLE_BITRATE {
            average.max(config["maxBitRate"])
        } else {
            average
        };
        let buffer = if config["vbvBufferSize"] > 0 {
            config["vbvBufferSize"]
        } else {
            peak
        };
        let rates = [
            ("bitrate", average),
            ("vbv-maxrate", peak),
            ("vbv-bufsize", buffer),
        ];
        setup
            .options
            .extend(rates.map(|(name, bits)| (name, (bits / 1000).to_string())));
        if control::number("hrd") == Some(1) {
            setup.options.push(("nal-hrd", "vbr".into()));
        }
    }
    Encoder::new(&setup).parameter_sets()
}

fn frame_rate(config: &Config) -> f64 {
    match config["frameRateNum"] {
        0 => 30.0,
        frames => f64::from(frames) / f64::from(config["frameRateDen"]),
    }
}

fn bits_per_frame(config: &Config) -> f64 {
    match config["averageBitRate"] {
        0 => f64::from(config["encodeWidth"] * config["encodeHeight"]) / 4.0,
        bits => f64::from(bits) / frame_rate(config),
    }
}

impl Coder {
    pub fn new(config: &Config) -> Self {
        let setup = setup(config);
        Self {
            parameter_sets: parameter_sets(config),
            encoder: Encoder::new(&setup),
            setup,
            history: Vec::new(),
            count: 0,
            complexity: bits_per_frame(config) * 16.0,
            debt: 0.0,
        }
    }

    /// Takes B-frames and the picture that follows them, and gives them in decoding order.
    pub fn code(&mut self, config: &Config, group: Vec<Input>) -> Vec<CodedPicture> {
        let is_first = self.count == 0;
        let mut outputs = if config.bframes() == 0 {
            self.stream(config, group)
        } else {
            self.replay(config, group)
        };
        self.count += outputs.len();
        for output in &mut outputs {
            self.learn(config, output);
            let repeats = output.kind == PictureType::Idr && config["repeatSPSPPS"] == 1;
            let has_sets = (is_first || repeats) && config["disableSPSPPS"] == 0;
            let sets = if has_sets {
                &self.parameter_sets[..]
            } else {
                &[]
            };
            let delimiter = if config["outputAUD"] == 1 {
                &DELIMITER[..]
            } else {
                &[]
            };
            output.data = [delimiter, sets, &output.data].concat();
        }
        outputs
    }

    fn stream(&mut self, config: &Config, group: Vec<Input>) -> Vec<CodedPicture> {
        let Input {
            ref pixels,
            kind,
            timestamp,
        } = group[0];
        let qp = self.quantiser(config, kind);
        let (_, data) = self
            .encoder
            .encode(Some((self.count, pixels, kind, qp)))
            .expect("x264 holds a frame");
        vec![CodedPicture {
            data,
            kind,
            timestamp,
            qp,
        }]
    }

    /// NVENC finishes a group as soon as it has it. x264 does so only when flushed, after which it
    /// takes no more, so each group is coded by a new x264 that first repeats the earlier ones.
    fn replay(&mut self, config: &Config, group: Vec<Input>) -> Vec<CodedPicture> {
        if group[0].kind == PictureType::Idr {
            self.history.clear();
        }
        let done = self.history.len();
        for input in group {
            let qp = self.quantiser(config, input.kind);
            self.history.push((input, qp));
        }
        self.encoder = Encoder::new(&self.setup);
        let mut coded = Vec::new();
        for (index, (input, qp)) in self.history.iter().enumerate() {
            coded.extend(
                self.encoder
                    .encode(Some((index, &input.pixels, input.kind, *qp))),
            );
        }
        while coded.len() < self.history.len() {
            coded.extend(self.encoder.encode(None));
        }
        let describe = |(index, data): (usize, Vec<u8>)| {
            let (
                Input {
                    kind, timestamp, ..
                },
                qp,
            ) = self.history[index];
            CodedPicture {
                data,
                kind,
                timestamp,
                qp,
            }
        };
        coded.into_iter().skip(done).map(describe).collect()
    }

    fn quantiser(&self, config: &Config, kind: PictureType) -> u32 {
        let member = match kind {
            PictureType::Idr => "qpIntra",
            PictureType::P => "qpInterP",
            PictureType::B => "qpInterB",
        };
        let of = |family: &str| config[&format!("{family}.{member}")];
        if config["rateControlMode"] == CONSTANT_QP {
            return of("constQP");
        }
        let budget = bits_per_frame(config);
        let target = (budget - self.debt / 8.0).clamp(budget / 4.0, budget * 2.0);
        let lowest = if config["enableMinQP"] == 1 {
            of("minQP")
        } else {
            1
        };
        let highest = if config["enableMaxQP"] == 1 {
            of("maxQP")
        } else {
            51
        };
        ((6.0 * (self.complexity / target).log2()).round() as u32)
            .max(lowest)
            .min(highest)
    }

    fn learn(&mut self, config: &Config, output: &CodedPicture) {
        let (bits, budget) = (output.data.len() as f64 * 8.0, bits_per_frame(config));
        self.debt = (self.debt + bits - budget).clamp(-8.0 * budget, 8.0 * budget);
        if output.kind != PictureType::Idr || config["gopLength"] == 1 {
            self.complexity += (bits * (f64::from(output.qp) / 6.0).exp2() - self.complexity) / 4.0;
        }
    }
}

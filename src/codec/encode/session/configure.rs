//! Brings the encoder in line with new caps and with properties that change while playing.
//!
//! MP4, Matroska and FLV store the parameter sets once, so a recording does not survive new ones.
//! A property change therefore keeps the stream's level where the rates allow. If it needs other
//! parameter sets all the same, it is made only where downstream follows them, and is otherwise
//! undone before any picture is coded with it. Only the backend can tell which changes those are.
//! New pictures always need new ones, so for a recorder they are converted to the format that it has.

use gst_video::{VideoChromaSite, VideoFormat};

use super::{Consumer, Format, Notice, OpenEncoder, Session, not_negotiated};
use crate::codec::encode::backend::Capabilities;
use crate::codec::encode::choice::{self, Chosen, Running};
use crate::codec::encode::config::{
    Config, DownstreamCaps, Rate, coded_colorimetry, given_chroma_site,
};
use crate::codec::encode::frame_rate::FrameRateMeter;
use crate::codec::encode::input::InputConverter;
use crate::codec::encode::packaging::Packager;
use crate::codec::encode::sei;
use crate::codec::encode::settings::{BackendChoice, Change, Settings};
use crate::codec::syntax::h264::parameter_sets::ParameterSets;
use crate::codec::syntax::nal::split_byte_stream;
use crate::error::{Error, Result, error};

/// Whether a change was made, or why the stream goes on without it.
enum Outcome {
    Made,
    Refused(Error),
}

impl Session {
    /// Call it for all new input caps, before [`Session::set_format`]. If it says `true`, that call must not
    /// follow: the stream keeps its format for the sake of a recorder, and frames are converted to that.
    pub fn fit_input(&mut self, input: Format) -> Result<bool> {
        let Some((stream, _)) = &self.format else {
            return Ok(false);
        };
        let is_444 = |format: &Format| format.info.format() == VideoFormat::Y444;
        let differs = picture_fields(stream) != picture_fields(&input)
            || caps_fields(stream) != caps_fields(&input)
            || is_444(stream) != is_444(&input);
        // Caps after the encoder may have asked for the new size.
        let old_size = gst_video::VideoCapsBuilder::for_encoding("video/x-h264")
            .width(stream.info.width() as i32)
            .height(stream.info.height() as i32);
        let fits = differs
            && self.level.is_some()
            && input.allowed.can_intersect(&old_size.build())
            && (self.consumer)() == Consumer::Recorder;
        if fits
            && self
                .fitted_input
                .as_ref()
                .is_none_or(|old| old.caps != input.caps)
        {
            self.notices
                .push(Notice::Fitted(input.caps.clone(), stream.caps.clone()));
        }
        let was_fitted = std::mem::replace(&mut self.fitted_input, fits.then_some(input)).is_some();
        if let Some(open) = self.open.as_mut().filter(|_| fits || was_fitted) {
            let input = self.fitted_input.as_ref().unwrap_or(stream);
            open.input_converter = InputConverter::new(
                input,
                stream,
                &open.config,
                &open.capabilities,
                &self.resources.metrics,
            )?;
        }
        Ok(fits)
    }

    /// Frames of the old format have all been delivered when this returns, unless the stream goes on unchanged.
    pub fn set_format(&mut self, mut format: Format, settings: &Settings) -> Result<()> {
        let chroma_site = self.keep_what_can_stay(&mut format)?;
        let keeps_site = std::mem::replace(&mut self.chroma_site, chroma_site) == chroma_site;
        let downstream = DownstreamCaps::new(&format.allowed);
        let old = self.format.replace((format.clone(), downstream.clone()));
        if old
            .as_ref()
            .is_some_and(|(old, _)| caps_fields(old) != caps_fields(&format))
        {
            self.finish()?;
        }
        let is_refused = |level| !downstream.levels.contains(&level);
        let continues = old.is_some_and(|(old, old_downstream)| {
            keeps_site
                && old.info.fps() == format.info.fps()
                && picture_fields(&old) == picture_fields(&format)
                && self.level.is_some_and(|level| {
                    old_downstream.levels == downstream.levels || !is_refused(level)
                })
        });
        if continues {
            // The next frame brings any new settings, which are then judged as a change.
            return self.resume();
        }
        // New pictures need new parameter sets anyway, so every setting can apply.
        if self.level.take().is_none() || *settings == self.settings {
            return self.begin(settings);
        }
        self.finish()?;
        self.begin(settings)
            .or_else(|_| self.begin(&self.settings.clone()))
    }

    /// Spares a recording a new SPS where only the frame rate or the chroma siting changes. Rate control
    /// follows the timestamps and chroma can be resampled, so neither needs one. Gives the siting to code.
    fn keep_what_can_stay(&self, format: &mut Format) -> Result<VideoChromaSite> {
        let given = given_chroma_site(&format.info);
        let old = self.format.as_ref().map(|(old, _)| old);
        let Some(old) =
            old.filter(|old| self.level.is_some() && picture_fields(old) == picture_fields(format))
        else {
            return Ok(given.unwrap_or(VideoChromaSite::MPEG2));
        };
        if (self.consumer)() == Consumer::Follows {
            return Ok(given.unwrap_or(self.chroma_site));
        }
        format.caps.make_mut().set("framerate", old.info.fps());
        *format = Format::new(format.caps.clone(), format.allowed.clone())?;
        Ok(self.chroma_site)
    }

    fn begin(&mut self, settings: &Settings) -> Result<()> {
        let config = self.config_for(settings, false)?;
        if !self.adjust(&config)? {
            let chosen = self.restart_or_open(&config, settings.backend)?;
            self.start(chosen, config)?;
        }
        self.requested = settings.clone();
        self.commit(settings.clone());
        Ok(())
    }

    /// Has an encoder ready for the settings in force, with the level and backend that the stream has had.
    pub(super) fn resume(&mut self) -> Result<()> {
        let config = self.config_for(&self.settings, true)?;
        if self.adjust(&config)? {
            return Ok(());
        }
        let (wanted, running) = (self.settings.backend, self.running_backend(&self.settings));
        self.finish()?;
        let chosen = match self.restart_or_open(&config, running) {
            // Another process may have taken the NVENC session meanwhile.
            Err(_) if running != wanted => self.restart_or_open(&config, wanted),
            chosen => chosen,
        }?;
        self.start(chosen, config)
    }

    /// Makes those changes from the previous request that the stream can take, and reports the others.
    pub(super) fn follow(&mut self, requested: &Settings) -> Result<()> {
        let changes = requested.changes_from(&self.requested);
        self.requested = requested.clone();
        let keep_sets = self.level.is_some() && (self.consumer)() != Consumer::Follows;
        // Properties may make sense only together, and one that is refused must not hold up the rest.
        if changes.len() > 1 && matches!(self.change(&changes, keep_sets)?, Outcome::Made) {
            return Ok(());
        }
        for change in changes {
            if let Outcome::Refused(reason) = self.change(&[change], keep_sets)? {
                self.notices
                    .push(Notice::Refused(change.property(), reason));
            }
        }
        Ok(())
    }

    fn change(&mut self, changes: &[Change], keep_sets: bool) -> Result<Outcome> {
        let mut settings = self.settings.clone();
        for change in changes {
            change.copy(&self.requested, &mut settings);
        }
        let config = match self.config_for(&settings, keep_sets) {
            Ok(config) => config,
            Err(reason) => return Ok(Outcome::Refused(reason)),
        };
        if (self.open.as_ref()).is_some_and(|open| open.config.lossless() != config.lossless())
            && self.next_number > 0
        {
            return Ok(Outcome::Refused(error!(
                Unsupported,
                "lossless coding has a profile of its own, and players do not follow such a change. Set it before the stream starts"
            )));
        }
        if !self.adjust(&config)? {
            let open = self.open.as_mut().filter(|_| keep_sets);
            let kept = open
                .map(|open| parameter_sets(&mut open.running, &open.config))
                .transpose()?;
            self.finish()?;
            match self.open_with_sets(&config, kept) {
                Ok(chosen) => self.start(chosen, config)?,
                // If the device is at fault, this fails too.
                Err(reason) => return self.resume().map(|()| Outcome::Refused(reason)),
            }
        }
        self.commit(settings);
        Ok(Outcome::Made)
    }

    /// An encoder for `config` that has the parameter sets `kept`, if there are any to keep.
    fn open_with_sets(&mut self, config: &Config, kept: Option<ParameterSets>) -> Result<Chosen> {
        let Some(kept) = kept else {
            return self.restart_or_open(config, config.settings.backend);
        };
        let mut chosen = self.restart_or_open(config, self.running_backend(&config.settings))?;
        if !kept.same_but_for_level(&parameter_sets(&mut chosen.1, config)?) {
            return Err(error!(
                Unsupported,
                "it needs another SPS or PPS, which would ruin a recording downstream. \
                 Set it before the stream starts"
            ));
        }
        Ok(chosen)
    }

    /// The stream keeps its level if that allows the rates. With `keep_level` they are lowered to fit it.
    fn config_for(&self, settings: &Settings, keep_level: bool) -> Result<Config> {
        let (format, downstream) = self.format.as_ref().ok_or_else(not_negotiated)?;
        let config = Config {
            chroma_site: self.chroma_site,
            ..Config::new(settings, &format.info, downstream)?
        };
        Ok(match self.level {
            Some(level) if keep_level || config.fits(level) => config.at_level(level),
            _ => config,
        })
    }

    /// What `settings` name, with the backend that has been running in place of `auto`.
    fn running_backend(&self, settings: &Settings) -> BackendChoice {
        match (settings.backend, self.backend) {
            (BackendChoice::Auto, Some(running)) => running,
            (named, _) => named,
        }
    }

    /// Applies `config` with no IDR if the encoder can, and tells whether it did.
    fn adjust(&mut self, config: &Config) -> Result<bool> {
        let (Some(open), Some((format, _))) = (&mut self.open, &self.format) else {
            return Ok(false);
        };
        let adjusted = !open.finished
            && open.config.same_but_for_rate(config)
            && (open.config.rate == config.rate
                || open
                    .running
                    .set_rate(&config.with_measured_frame_rate(open.measured_frame_rate))?);
        if adjusted {
            open.input_converter = InputConverter::new(
                self.fitted_input.as_ref().unwrap_or(format),
                format,
                config,
                &open.capabilities,
                &self.resources.metrics,
            )?;
            open.config = config.clone();
        }
        Ok(adjusted)
    }

    /// Delivers every frame. The old encoder is closed before a new one is opened, since sessions may be scarce.
    fn restart_or_open(&mut self, config: &Config, wanted: BackendChoice) -> Result<Chosen> {
        self.finish()?;
        if let Some(mut old) = self.open.take()
            && old.config.settings.backend == config.settings.backend
            && old.running.restart(config)?
        {
            return Ok((old.choice, old.running));
        }
        let (format, _) = self.format.as_ref().ok_or_else(not_negotiated)?;
        choice::open(wanted, config, format.info.format(), &self.resources)
    }

    /// Sends the next picture, as an IDR, to this encoder.
    fn start(&mut self, chosen: Chosen, config: Config) -> Result<()> {
        let (format, _) = self.format.clone().ok_or_else(not_negotiated)?;
        let (choice, running) = chosen;
        let backend = choice.backend;
        let capabilities = running.capabilities();
        let input_converter = InputConverter::new(
            self.fitted_input.as_ref().unwrap_or(&format),
            &format,
            &config,
            &capabilities,
            &self.resources.metrics,
        )?;
        if self.backend.replace(backend) != Some(backend) {
            self.resources.metrics.set_backend(backend.nick());
            let (choice, has_nvenc) = (choice.clone(), self.resources.has_nvenc());
            self.notices.push(Notice::Backend { choice, has_nvenc });
        }
        self.announce(backend, &config, &capabilities);
        let continues = self.level.is_some();
        let packager = Packager::new(&config, format.allowed, sei::hdr(&format.caps), continues);
        self.output
            .start(packager, capabilities.reorder, config.frame_duration());
        self.open = Some(OpenEncoder {
            choice,
            running,
            meter: FrameRateMeter::new(config.frame_duration()),
            measured_frame_rate: None,
            config,
            capabilities,
            input_converter,
            finished: false,
        });
        Ok(())
    }

    fn announce(&mut self, backend: BackendChoice, config: &Config, capabilities: &Capabilities) {
        let mut ignored = Vec::new();
        for &name in capabilities.ignored.iter().chain(&config.overruled) {
            if !self.warned.contains(&name) {
                self.warned.push(name);
                ignored.push(name);
            }
        }
        if !ignored.is_empty() {
            self.notices.push(Notice::Ignored(backend, ignored));
        }
        let min = config.frame_duration() * u64::from(capabilities.delay);
        let max = min + config.frame_duration() * capabilities.depth as u64;
        self.notices.push(Notice::Latency { min, max });
    }

    /// Notes the settings that the open encoder runs with, and reports once that its level lowers their rates.
    fn commit(&mut self, settings: Settings) {
        if let Some(OpenEncoder { config, .. }) = &self.open {
            self.level = self.level.and(Some(config.level));
            if config.rate != Rate::new(&settings)
                && self.limiting_level.replace(config.level) != Some(config.level)
            {
                self.notices.push(Notice::RateLimited(config.level));
            }
        }
        self.settings = settings;
    }
}

fn parameter_sets(encoder: &mut Running, config: &Config) -> Result<ParameterSets> {
    ParameterSets::new(
        &split_byte_stream(&encoder.parameter_sets()?),
        &config.vui(),
        config.interlaced,
    )
}

/// What an SPS says about the input, but for its frame rate and chroma siting.
fn picture_fields(Format { info, .. }: &Format) -> impl PartialEq {
    let colours = coded_colorimetry(info);
    (
        info.width(),
        info.height(),
        info.par(),
        info.is_interlaced(),
        colours,
    )
}

/// What the stream or its caps repeat of the input, beyond the configuration.
fn caps_fields(Format { caps, info, .. }: &Format) -> impl PartialEq {
    (
        sei::hdr(caps),
        info.field_order(),
        info.multiview_mode(),
        info.multiview_flags(),
    )
}
